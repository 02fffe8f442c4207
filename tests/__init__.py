# A real package, so that it wins over the `tests` package that gmqtt installs.

"""From what is known of a device to its score and decision, and the model versions behind them."""

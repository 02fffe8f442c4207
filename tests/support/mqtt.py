"""An ordinary MQTT client, logged in as `fleettrust device login` or `fleettrust backend` says."""

import queue
import threading
from contextlib import contextmanager

from paho.mqtt.client import CallbackAPIVersion, Client

_SECONDS = 20


class LoginRefused(Exception):
    pass


class Ordinary:
    def __init__(self, client):
        self._client = client
        self._acknowledged = queue.Queue()
        self.messages = queue.Queue()
        self.disconnected = threading.Event()
        client.on_connect = lambda _c, _d, _f, reason, _p: self._acknowledged.put(reason)
        client.on_subscribe = lambda _c, _d, _m, reasons, _p: self._acknowledged.put(reasons[0])
        client.on_message = lambda _c, _d, message: self.messages.put((message.topic, message.payload))
        client.on_disconnect = lambda *_: self.disconnected.set()

    def accepted(self):
        return not self._acknowledged.get(timeout=_SECONDS).is_failure

    def subscribe(self, topic):
        self._client.subscribe(topic)
        return self.accepted()

    def publish(self, topic, payload):
        self._client.publish(topic, payload, qos=1).wait_for_publish(_SECONDS)

    def receive(self):
        return self.messages.get(timeout=_SECONDS)


@contextmanager
def logged_in(login):
    client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
    ordinary = Ordinary(client)
    client.tls_set(str(login["ca_file"]))
    client.username_pw_set(login["username"], login["password"])
    client.connect(login["host"], login["port"])
    client.loop_start()
    try:
        if not ordinary.accepted():
            raise LoginRefused
        yield ordinary
    finally:
        client.disconnect()
        client.loop_stop()

import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { compactVerify } from "jose";
import * as protocol from "./protocol.mjs";
import { checkReceipt, leafHash } from "./receipt.mjs";
import { resolveKey } from "./verify-credential.mjs";

const vectors = JSON.parse(fs.readFileSync(new URL("vectors.json", import.meta.url)));
const key = (name) => protocol.identity(vectors.keys[name].curve, vectors.keys[name].secret);

test("each secret gives its DID", () => {
  for (const [name, { did }] of Object.entries(vectors.keys)) assert.equal(key(name).did, did);
});

test("the invitation reads alike when wrapped", () => {
  const { text, content } = vectors.invitation;
  assert.deepEqual(protocol.readInvitation(text.replace(/.{60}/g, "$&\r\n")), content);
});

test("the possession proof", async () => {
  const proof = await protocol.provePossession(key("invitation"), "invitation", key("device").did);
  assert.equal(proof, vectors.possession.jws);
});

test("the broker password", () => {
  const { device_secret, device_link_key, server_link_key, password } = vectors.broker_password;
  assert.equal(protocol.linkKey(device_secret), device_link_key);
  assert.equal(protocol.brokerPassword(device_secret, server_link_key), password);
});

test("the digests of the CA and of the log's entries", () => {
  assert.equal(protocol.digest(vectors.ca.pem), vectors.ca.digest);
  for (const { entry, leaf } of vectors.log) assert.equal(protocol.b64(leafHash(entry)), leaf);
});

for (const { about, stored, signer, request, reply, rejected = [] } of vectors.exchanges) {
  const open = (jws) => protocol.openReply(jws, request.jws, stored.server);

  test(`${about} Its request`, async () => {
    assert.equal(protocol.digest(request.jws), request.digest);
    await compactVerify(request.jws, await resolveKey(request.header.kid));
    // ECDSA signatures differ each time.
    const compared = (jws) => jws.split(".", request.header.alg === "ES256" ? 2 : 3);
    const ours = await protocol.signRequest(key(signer), request.payload);
    assert.deepEqual(compared(ours), compared(request.jws));
  });

  test(`${about} Its reply`, async () => {
    const opened = await open(reply.jws);
    assert.deepEqual(opened.reply, reply.payload);
    assert.equal(opened.servers.at(-1), reply.header.kid.split("#")[0]);
    if (opened.reply.type === "verdict") checkReceipt(opened.reply, opened.servers, stored.checkpoint);
  });

  for (const { why, action, jws } of rejected) {
    test(`${action}: ${why}`, async () => {
      if (action === "ignore") return assert.rejects(open(jws), protocol.Rejected);
      const opened = await open(jws);
      assert.throws(() => checkReceipt(opened.reply, opened.servers, stored.checkpoint), protocol.Rejected);
    });
  }
}

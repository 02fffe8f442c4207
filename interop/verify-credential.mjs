// Checks a credential or status list with outside libraries alone, and prints its claims:
//   node verify-credential.mjs ISSUER_DID < credential.jwt
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { base58, base64urlnopad } from "@scure/base";
import { Resolver } from "did-resolver";
import { importJWK, jwtVerify } from "jose";
import { getResolver } from "key-did-resolver";

/** The key that the DID document of `did` lists under `kid`, for making assertions. */
export async function resolveKey(kid, did = kid.split("#")[0]) {
  const { didDocument } = await new Resolver(getResolver()).resolve(did);
  const method = didDocument?.verificationMethod.find(({ id }) => id === kid);
  if (!method || !didDocument.assertionMethod.includes(kid)) throw new Error(`${did} has no such key.`);
  if (method.publicKeyJwk) return importJWK(method.publicKeyJwk, "ES256");
  const x = base64urlnopad.encode(base58.decode(method.publicKeyBase58));
  return importJWK({ kty: "OKP", crv: "Ed25519", x }, "EdDSA");
}

async function main([issuer]) {
  if (!issuer) throw new Error("Usage: node verify-credential.mjs ISSUER_DID < credential.jwt");
  const token = (await text(process.stdin)).trim();
  const { payload } = await jwtVerify(token, ({ kid }) => resolveKey(kid, issuer), { typ: "vc+jwt" });
  if (payload.issuer !== issuer) throw new Error("It names another issuer.");
  console.log(JSON.stringify(payload, null, 2));
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  await main(process.argv.slice(2)).catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}

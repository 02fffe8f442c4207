/** A local log as a server keeps it. Its root follows RFC 9162's recursive definition, not the frontier. */
import { createHash } from "node:crypto";

function sha256(prefix: number, ...parts: (Buffer | string)[]): Buffer {
  return parts
    .reduce((hash, part) => hash.update(part), createHash("sha256").update(Buffer.of(prefix)))
    .digest();
}

export function treeHash(entries: string[]): Buffer {
  if (entries.length === 1) return sha256(0, entries[0] as string);
  const split = 2 ** (Math.ceil(Math.log2(entries.length)) - 1);
  return sha256(1, treeHash(entries.slice(0, split)), treeHash(entries.slice(split)));
}

export function decision(name: string | number, changes: object = {}) {
  const scores = { score: 81.5, low: 77, high: 86, decision: "trusted" };
  const did = `did:key:${name}`;
  const device = createHash("sha256").update(did).digest("hex").slice(0, 20);
  return { kind: "decision", did, device, ...scores, ...changes };
}

export class LocalLog {
  readonly entries: string[] = [];

  constructor(readonly origin = "plant/log") {}

  add(...rows: object[]): [string, string] {
    const first = this.entries.length;
    for (const row of rows) {
      const last = this.entries.at(-1);
      const prev = last === undefined ? "" : sha256(0, last).toString("base64url");
      this.entries.push(JSON.stringify({ v: 1, index: this.entries.length, prev, time: 1, ...row }));
    }
    return this.batch(first, this.entries.length);
  }

  grow(count: number): [string, string] {
    return this.add(...Array.from({ length: count }, (_, offset) => decision(this.entries.length + offset)));
  }

  batch(first: number, size: number): [string, string] {
    const root = treeHash(this.entries.slice(0, size)).toString("base64");
    const checkpoint = `${this.origin}\n${size}\n${root}\n\n— ${this.origin} c2lnbmF0dXJl\n`;
    return [this.entries.slice(first, size).join("\n"), checkpoint];
  }
}

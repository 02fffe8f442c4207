import { createHash } from "node:crypto";

const LEAF = Buffer.of(0);
const NODE = Buffer.of(1);

export function leafHash(entry: string): Buffer {
  return createHash("sha256").update(LEAF).update(entry).digest();
}

function nodeHash(left: Buffer, right: Buffer): Buffer {
  return createHash("sha256").update(NODE).update(left).update(right).digest();
}

/** The right edge of an RFC 9162 Merkle tree: the roots of its complete subtrees, largest first. */
export class Frontier {
  constructor(
    public size: number,
    readonly peaks: Buffer[],
  ) {}

  append(leaf: Buffer): void {
    let node = leaf;
    // Each trailing 1 in the size's binary form is a subtree that the new leaf completes.
    for (let rest = this.size; rest % 2 === 1; rest = (rest - 1) / 2) {
      node = nodeHash(this.peaks.pop() as Buffer, node);
    }
    this.peaks.push(node);
    this.size += 1;
  }

  root(): Buffer {
    return this.peaks.reduceRight((right, left) => nodeHash(left, right));
  }
}

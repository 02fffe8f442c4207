/** Where each thing lives in the channel's world state. */
import type { ChaincodeStub } from "fabric-shim";
import { isName, Refusal } from "./refusal";

const LAYOUT = "v1";

/** The keys of one log. An organisation's logs are out of every other organisation's reach. */
export class LogState {
  private readonly prefix: string;

  constructor(
    private readonly stub: ChaincodeStub,
    mspId: string,
    origin: string,
  ) {
    if (!isName(mspId) || !isName(origin)) {
      throw new Refusal("INVALID", "an MSP id and an origin must each be 1 to 512 printable characters");
    }
    this.prefix = join(LAYOUT, mspId, origin);
  }

  async get<T>(path: string[]): Promise<T | undefined> {
    const value = await this.stub.getState(this.key(path));
    return value.length > 0 ? decode(value) : undefined;
  }

  put(path: string[], value: unknown): Promise<void> {
    return this.stub.putState(this.key(path), Buffer.from(JSON.stringify(value)));
  }

  /** Up to `limit` values under `path`, in key order from `start`. Only a transaction that writes nothing may ask. */
  async range<T>(path: string[], start: string, limit: number): Promise<T[]> {
    const folder = `${this.key(path)}/`;
    const values: T[] = [];
    for await (const { value } of this.stub.getStateByRangeWithPagination(
      folder + start,
      `${folder}~`,
      limit,
    )) {
      values.push(decode(value));
    }
    return values;
  }

  private key(path: string[]): string {
    return `${this.prefix}/${join(...path)}`;
  }
}

/** A key part that sorts as the number does. */
export function ascending(value: number): string {
  return String(value).padStart(16, "0");
}

export function descending(value: number): string {
  return ascending(Number.MAX_SAFE_INTEGER - value);
}

function join(...parts: string[]): string {
  return parts.map(encodeURIComponent).join("/");
}

function decode<T>(value: Uint8Array): T {
  return JSON.parse(Buffer.from(value).toString());
}

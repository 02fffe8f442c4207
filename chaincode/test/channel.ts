/** A channel in memory. Calls pass through the real contract API, and writes apply only on success. */
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { JSONSerializer } from "fabric-contract-api";
import { contracts } from "../src";

process.env.CORE_CHAINCODE_LOGGING_LEVEL = "CRITICAL";
const ChaincodeFromContract = require("fabric-shim/lib/contract-spi/chaincodefromcontract");
const chaincode = new ChaincodeFromContract([...contracts], {
  transaction: "json",
  serializers: { json: JSONSerializer },
});

export interface Member {
  mspid: string;
  idBytes: Buffer;
}

export function member(mspid: string, name: string, role: "admin" | "client"): Member {
  const folder = mkdtempSync(join(tmpdir(), "member-"));
  const request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key -subj".split(" ");
  try {
    const options = { cwd: folder, stdio: "pipe" } as const;
    return {
      mspid,
      idBytes: execFileSync("openssl", [...request, `/OU=${role}/OU=plant/CN=${name}`], options),
    };
  } finally {
    rmSync(folder, { recursive: true });
  }
}

export class Channel {
  readonly state = new Map<string, Uint8Array>();
  readonly events: { name: string; payload: unknown }[] = [];
  lastTxId = "";
  private calls = 0;

  async call(caller: Member, ...args: (string | number)[]) {
    const writes = new Map<string, Uint8Array>();
    const { state, events } = this;
    const txId = `tx${++this.calls}`;
    this.lastTxId = txId;
    let paged = false;
    const response = await chaincode.Invoke({
      getBufferArgs: () => args.map((arg) => Buffer.from(String(arg))),
      getTxID: () => txId,
      getChannelID: () => "channel",
      getCreator: () => caller,
      getState: async (key: string) => state.get(key) ?? Buffer.alloc(0),
      putState: async (key: string, value: Uint8Array) => void writes.set(key, value),
      setEvent: (name: string, payload: Buffer) =>
        events.push({ name, payload: JSON.parse(String(payload)) }),
      async *getStateByRangeWithPagination(start: string, end: string, limit: number) {
        paged = true;
        const keys = [...state.keys()].filter((key) => start <= key && key < end).sort();
        yield* keys.slice(0, limit).map((key) => ({ key, value: state.get(key) }));
      },
    });
    if (response.status !== 200) throw new Error(response.message);
    if (paged && writes.size > 0) throw new Error("A peer allows no write after a paged query");
    for (const [key, value] of writes) state.set(key, value);
    return response.payload?.length ? JSON.parse(String(response.payload)) : undefined;
  }
}

import { Context, Contract, Transaction } from "fabric-contract-api";
import { MAX_ENTRIES, parseBatch } from "./batch";
import { Log } from "./log";
import { isName, Refusal, requireWhole } from "./refusal";
import { LogState } from "./state";
import { assignWriter, openForWriting } from "./writers";

const MAX_PAGE = 100;

/** Anyone on the channel may read a log, naming it by its organisation and origin. */
export class DecisionLog extends Contract {
  @Transaction()
  AssignWriter(ctx: Context, origin: string, writer: string) {
    return assignWriter(ctx, origin, writer);
  }

  /** Appends `entries`, one a line, to the log that `checkpoint` names. */
  @Transaction()
  async Record(ctx: Context, entries: string, checkpoint: string) {
    const batch = parseBatch(entries, checkpoint);
    const log = new Log(await openForWriting(ctx, batch.origin));
    const anchor = await log.append(batch, ctx.stub.getTxID());
    if (anchor.txId === ctx.stub.getTxID()) {
      const event = { v: 1, mspId: ctx.stub.getCreator().mspid, origin: batch.origin, ...anchor };
      ctx.stub.setEvent("Recorded", Buffer.from(JSON.stringify(event)));
    }
    return answer(anchor);
  }

  @Transaction(false)
  async Head(ctx: Context, mspId: string, origin: string) {
    return answer(await open(ctx, mspId, origin).head());
  }

  @Transaction(false)
  async Anchors(ctx: Context, mspId: string, origin: string, from: number, limit: number) {
    requireWhole("from", from, 0);
    requireWhole("limit", limit, 1, MAX_PAGE);
    return answer(await open(ctx, mspId, origin).anchors(from, limit));
  }

  @Transaction(false)
  async Entries(ctx: Context, mspId: string, origin: string, start: number, limit: number) {
    requireWhole("start", start, 0);
    requireWhole("limit", limit, 1, MAX_ENTRIES);
    return answer(await open(ctx, mspId, origin).entries(start, limit));
  }

  @Transaction(false)
  async Current(ctx: Context, mspId: string, origin: string, did: string) {
    return answer(await open(ctx, mspId, origin).current(checkedDid(did)));
  }

  @Transaction(false)
  async History(ctx: Context, mspId: string, origin: string, did: string, before: number, limit: number) {
    requireWhole("before", before, 0);
    requireWhole("limit", limit, 1, MAX_PAGE);
    return answer(await open(ctx, mspId, origin).history(checkedDid(did), before, limit));
  }
}

/** The contract API's own serialiser fails on objects with class-transformer 0.4.1, which it installs. */
function answer(value: object | undefined): string {
  return value === undefined ? "" : JSON.stringify(value);
}

function open(ctx: Context, mspId: string, origin: string): Log {
  return new Log(new LogState(ctx.stub, mspId, origin));
}

function checkedDid(did: string): string {
  if (!isName(did)) throw new Refusal("INVALID", "a DID must be 1 to 512 printable characters");
  return did;
}

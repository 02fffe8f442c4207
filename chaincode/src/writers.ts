/** Who may write: each log has one writer, whom an admin of its organisation names. */
import { X509Certificate } from "node:crypto";
import type { Context } from "fabric-contract-api";
import { isName, Refusal } from "./refusal";
import { LogState } from "./state";

const EVERY_OTHER_LOG = "*";

interface Assignment {
  writer: string;
}

export async function assignWriter(ctx: Context, origin: string, writer: string): Promise<void> {
  const { mspId, name, units } = caller(ctx);
  if (!units.includes("admin")) {
    throw new Refusal("FORBIDDEN", `${name} is not an admin of ${mspId}, and may not assign writers`);
  }
  if (writer !== "" && !isName(writer)) {
    throw new Refusal("INVALID", "a writer is the common name in its certificate, or empty for nobody");
  }
  await new LogState(ctx.stub, mspId, origin).put(["writer"], { writer } satisfies Assignment);
}

/** The state of the log of the caller's organisation, if the caller is its writer. */
export async function openForWriting(ctx: Context, origin: string): Promise<LogState> {
  const { mspId, name } = caller(ctx);
  const state = new LogState(ctx.stub, mspId, origin);
  const assigned =
    (await state.get<Assignment>(["writer"])) ??
    (await new LogState(ctx.stub, mspId, EVERY_OTHER_LOG).get<Assignment>(["writer"]));
  if (!assigned?.writer || assigned.writer !== name) {
    const call = JSON.stringify({ Args: ["AssignWriter", origin, name] });
    throw new Refusal(
      "FORBIDDEN",
      `${name} is not this log's writer. An admin of ${mspId} can invoke ${call}`,
    );
  }
  return state;
}

/** A name rather than a key, so that a writer's certificate can be renewed. The peer has checked it. */
function caller(ctx: Context) {
  const { mspid, idBytes } = ctx.stub.getCreator();
  const { CN, OU } = new X509Certificate(idBytes).toLegacyObject().subject;
  return { mspId: mspid, name: CN, units: [OU].flat() };
}

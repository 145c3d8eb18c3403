// What a receipt must claim for one saved event. Whatever is ambiguous throws Malformed.
import { digest } from "./canonical.mjs";
import { isLongerThan, isNumber, isObject, isString, objectOf } from "./json.mjs";
import { artifactParts, inExactCase, insist, isEmpty, member, messageParts } from "./parts.mjs";
import { objectIn, objectsIn, stringIn, unlessAmbiguous } from "./parts.mjs";
import { digestsOfParts, historyOf, itemOf, partsBy, verbatimItem } from "./said.mjs";
import { STATES } from "./saved.mjs";

const MAX_ID = 2048;
const MAX_ARTIFACTS = 10_000;
const TERMINAL = ["completed", "failed", "canceled", "rejected"];
const PAUSED = ["input-required", "auth-required"];

function idIn(object, name) {
  const id = stringIn(object, name);
  insist(!isLongerThan(id, MAX_ID), `${name} is too long`);
  return id;
}

/** `spelling` is there if it is not the dialect's own. */
function stateOf({ state }, dialect) {
  const constantOf = (name) =>
    `TASK_STATE_${{ unknown: "unspecified", canceled: dialect === "0.3-rest" ? "cancelled" : name }[name] ?? name}`;
  const isSpelled = (name, number) =>
    dialect === "0.3-jsonrpc"
      ? state === name
      : state === constantOf(name).toUpperCase().replace("-", "_") || isNumber(state, number);
  const own = state == null ? "unknown" : STATES.find(isSpelled);
  if (own) return { state: own };
  const letters = isString(state) && state.toLowerCase().replace(/[-_]/g, "").replace(/^taskstate/, "");
  const meant = letters === "cancelled" ? "canceled" : STATES.find((name) => name.replace("-", "") === letters);
  insist(meant, `the task's state is not one of ${dialect}`);
  return { state: meant, spelling: state };
}

async function statusOf(found) {
  const status = inExactCase(objectIn(found.event, "status"));
  const { state, spelling } = stateOf(status, found.dialect);
  const [isOld, isFinished] = [found.dialect === "0.3-rest", TERMINAL.includes(state)];
  const read = async () => {
    insist(isOld || status.update == null, "the status has a message in another dialect's member");
    const message = member(status, "message", isObject, isOld ? "update" : "message") ?? objectOf();
    const parts = isFinished ? await partsBy(messageParts, message, found) : [];
    const { integers } = await digestsOfParts(parts);
    return { parts, integers, item: isEmpty(message) ? null : await itemOf(message, found) };
  };
  const asItStands = async () => ({ item: await verbatimItem(status) });
  const content = await (isFinished ? read() : unlessAmbiguous(read, asItStands));
  return { state, spelling, isFinished, ...content };
}

async function artifactOf(artifact, found) {
  const { sha256, integers } = await digestsOfParts(await partsBy(artifactParts, artifact, found));
  const labels = { name: artifact.name ?? "", description: artifact.description ?? "" };
  return { sha256, details: { artifactId: idIn(artifact, "artifactId"), ...labels, integers } };
}

async function artifactsOf(found) {
  const [list, artifacts] = [objectsIn(found.event, "artifacts"), []];
  insist(list.length <= MAX_ARTIFACTS, "the task has too many artifacts");
  for (const artifact of list) artifacts.push(await artifactOf(artifact, found));
  insist(new Set(artifacts.map(({ details }) => details.artifactId)).size === list.length, "two artifacts share an id");
  return artifacts;
}

async function outcomeOf(artifacts, contextId, { state, parts, integers }) {
  const hashes = artifacts.map(({ sha256, details }) => ({ artifactId: details.artifactId, sha256 }));
  const detailed = artifacts
    .map(({ details }) => details)
    .filter((each) => each.name !== "" || each.description !== "" || each.integers !== "");
  const facts = { artifacts: detailed, contextId, statusIntegers: integers };
  return {
    kind: "task",
    evidence: await digest({ artifacts: hashes, contextId, state, statusParts: parts }),
    details: detailed.length || integers ? await digest(facts) : undefined,
  };
}

async function interimOf(artifacts, contextId, { state, item }) {
  const shown = artifacts.map(({ sha256, details }) => ({ ...details, sha256, append: false }));
  const evidence = await digest({ artifacts: shown, contextId, previous: "", state, status: item });
  return { kind: PAUSED.includes(state) ? "pause" : "progress", evidence };
}

/** Null for an update, which is only part of a task. */
export async function viewOf(found) {
  const { kind, event, form } = found;
  const unusual = form ? [{ form }] : [];
  if (kind === "message") {
    const [contextId, taskId] = [stringIn(event, "contextId"), stringIn(event, "taskId")];
    const evidence = await digest({ contextId, taskId, message: await itemOf(event, found) });
    return { kind, detail: "message", evidence, contextId, unusual, said: form ? await digest(unusual) : "", heard: [] };
  }
  const [id, contextId] = [idIn(event, kind === "task" ? "id" : "taskId"), idIn(event, "contextId")];
  insist(id, "the task has no id");
  if (kind === "artifact-update") {
    member(event, "append", (mark) => typeof mark === "boolean");
    await artifactOf(objectIn(event, "artifact"), found);
    return null;
  }
  const status = await statusOf(found);
  if (kind !== "task") return null;
  if (status.spelling) unusual.push({ state: status.spelling });
  const statement = await (status.isFinished ? outcomeOf : interimOf)(await artifactsOf(found), contextId, status);
  const { items, heard } = await historyOf(found, status.item);
  const said = unusual.length || items.length ? await digest([...unusual, ...items]) : "";
  return { ...statement, detail: status.state, id, contextId, unusual, said, heard: [...heard] };
}

/** The digest for a2a.messages in a receipt that lists these requests, if there is anything to bind. */
export async function messagesOf({ contextId, said, heard }, listed) {
  const unlisted = heard.filter((request) => !listed.includes(request)).sort();
  return said || unlisted.length ? digest({ contextId, said: said || (await digest([])), unlisted }) : undefined;
}

// Folds an agent's events into one task, and gives what a receipt must claim for it. Ambiguity throws Malformed.
import { canonicalText, digest } from "./canonical.mjs";
import { PAUSED, TERMINAL, idIn, stateOf, statusMessageOf } from "./events.mjs";
import { artifactParts, insist, isEmpty, member, messageParts } from "./parts.mjs";
import { objectIn, objectsIn, stringIn, unlessAmbiguous } from "./parts.mjs";
import { PartList, Said, itemOf, partsBy, verbatimItem } from "./said.mjs";

const MAX_ARTIFACTS = 10_000;

const isSame = (left, right) => canonicalText(left) === canonicalText(right);

async function artifactOf(artifact, found) {
  return {
    id: idIn(artifact, "artifactId"),
    labels: [artifact.name ?? "", artifact.description ?? ""],
    parts: new PartList(await partsBy(artifactParts, artifact, found)),
    isFromStart: true,
  };
}

async function detailsOf({ id, labels: [name, description], parts }) {
  return { artifactId: id, name, description, integers: await parts.integers() };
}

const mapAll = (items, each) => Promise.all([...items].map(each));

export class TaskView {
  state = "unknown";
  /** "task", "message" or "error" once nothing more may follow, "pause" while it waits, and otherwise "progress". */
  kind = "progress";
  isWhole = false; // it has seen a Task, so no earlier artifact is missing
  isUnusual = false; // it met a form that the first rules refuse
  isReordered = false;
  hasReplaced = false;
  closing = null; // the view of the one Task that may follow a terminal status
  said = new Said();
  #contextId = "";
  #interim = "";
  #statusItem = null;
  #statusParts = [];
  #artifacts = new Map();
  #changed = new Map(); // since the last pause
  #events = 0;
  #justOpened = false;
  #mayClose = false;
  #begins;

  /** With `begins`, the events answer the message that began the task. */
  constructor(id = "", begins = false) {
    this.id = id;
    this.#begins = begins;
  }

  get hasEnded() {
    return this.kind !== "pause" && this.kind !== "progress";
  }

  get isEmpty() {
    return !this.#artifacts.size && !this.#statusParts.length;
  }

  async apply(found) {
    if (this.hasEnded) return this.#close(found);
    const [{ kind, event, form }, isFirst] = [found, !this.#events++];
    this.kind = kind === "error" ? kind : "progress";
    if (this.hasEnded) return;
    objectIn(event, "metadata");
    if (form) this.#sayUnusual({ form });
    if (kind === "message") {
      await this.#takeMessage(found, isFirst);
    } else {
      this.#identify(found);
      await (kind === "artifact-update" ? this.#takeChunk(found) : this.#takeStatus(found));
      // A later turn's stream may open with the task as it waited. What follows that is no pause.
      if (kind !== "artifact-update") this.#justOpened = isFirst && kind === "task";
    }
    if (TERMINAL.includes(this.state)) {
      [this.kind, this.#mayClose] = ["task", kind !== "task"];
    } else if (PAUSED.includes(this.state) && (kind === "task" || !this.#justOpened)) {
      [this.kind, this.#interim, this.#changed] = ["pause", await this.#interimDigest(), new Map()];
    }
  }

  /** Makes a finished view whole from the fetched task, which must agree with all that was delivered. */
  async complete(task) {
    this.#identify(task);
    const parts = await partsBy(messageParts, statusMessageOf(task), task);
    const agrees = stateOf(task).state === this.state && isSame(parts, this.#statusParts);
    insist(agrees, "the fetched task has another status than the stream");
    await this.#takeArtifacts(task);
  }

  /** A closing task may add to what the stream delivered, but take nothing back. */
  isKeptBy(closing) {
    const isKept = ({ id, parts, isFromStart }) => isFromStart && closing.#artifacts.get(id)?.parts.equals(parts);
    return closing.state === this.state && [...this.#artifacts.values()].every(isKept);
  }

  /** The `detail` and the digest of the claim that says what kind of reply this is. */
  async statement() {
    if (this.kind === "message") return { detail: "message", evidence: this.#interim };
    if (this.kind === "pause") return { detail: this.state, evidence: this.#interim };
    if (this.kind === "progress") return { detail: this.state, evidence: await this.#interimDigest() };
    const artifacts = await mapAll(this.#artifacts.values(), async ({ id, parts }) => ({
      artifactId: id,
      sha256: await parts.digest(),
    }));
    const facts = { artifacts, contextId: this.#contextId, state: this.state, statusParts: this.#statusParts };
    return { detail: this.state, evidence: await digest(facts) };
  }

  /** For a2a.messages and a2a.details, in a receipt that lists these requests. Either may be undefined. */
  async furtherDigests(listed) {
    const messages = await this.said.digest(this.#contextId, listed);
    if (this.kind !== "task") return { messages };
    const artifacts = (await mapAll(this.#artifacts.values(), detailsOf)).filter(
      (each) => each.name !== "" || each.description !== "" || each.integers !== "",
    );
    const facts = {
      artifacts,
      contextId: this.#contextId,
      statusIntegers: await new PartList(this.#statusParts).integers(),
    };
    return { messages, details: artifacts.length || facts.statusIntegers ? await digest(facts) : undefined };
  }

  #sayUnusual(item) {
    this.isUnusual = true;
    this.said.add(item);
  }

  async #close(found) {
    const closing = new TaskView(this.id);
    if (this.#mayClose && found.kind === "task") await closing.apply(found);
    insist(closing.kind === "task", "an event follows the last one");
    [this.closing, this.#mayClose] = [closing, false];
  }

  #identify({ kind, event }) {
    const [id, contextId] = [idIn(event, kind === "task" ? "id" : "taskId"), idIn(event, "contextId")];
    insist(id && id === (this.id || id), "an event is for another task, or names none");
    insist(!contextId || contextId === (this.#contextId || contextId), "an event is for another context");
    this.id = id;
    this.#contextId ||= contextId;
  }

  async #takeMessage(found, isReply) {
    const [contextId, taskId] = ["contextId", "taskId"].map((name) => stringIn(found.event, name));
    const whole = { contextId, taskId, message: await itemOf(found.event, found) };
    if (isReply) [this.kind, this.#contextId, this.#interim] = ["message", contextId, await digest(whole)];
    else this.#sayUnusual(whole);
  }

  async #takeStatus(found) {
    const { state, spelling } = stateOf(found);
    this.state = state;
    if (this.#statusItem) this.said.add(this.#statusItem); // as in the agent's store, it moves into the history
    if (spelling) this.#sayUnusual({ state: spelling });
    const read = () => (isEmpty(statusMessageOf(found)) ? null : itemOf(statusMessageOf(found), found));
    if (TERMINAL.includes(state)) {
      this.#statusParts = await partsBy(messageParts, statusMessageOf(found), found);
      this.#statusItem = await read();
    } else {
      this.#statusItem = await unlessAmbiguous(read, () => verbatimItem(found.event.status));
    }
    if (found.kind !== "task") return;
    await this.#takeArtifacts(found);
    await this.said.addHistory(found, this.#statusItem);
  }

  async #takeChunk(found) {
    const appends = member(found.event, "append", (mark) => typeof mark === "boolean");
    const chunk = await artifactOf(objectIn(found.event, "artifact"), found);
    const known = this.#artifacts.get(chunk.id);
    if (appends && known) {
      known.parts.append(chunk.parts);
      if (chunk.labels.some((label, place) => label !== "" && !isSame(label, known.labels[place]))) {
        this.said.add({ relabelled: chunk.id, labels: chunk.labels });
      }
    } else {
      if (known) {
        this.hasReplaced = true;
        this.said.add({ replaced: await known.parts.digest(), ...(await detailsOf(known)) });
      }
      if (appends) chunk.isFromStart = this.isWhole || this.#begins;
      if (appends && chunk.isFromStart) this.#sayUnusual({ appended: chunk.id });
      insist(this.#artifacts.set(chunk.id, chunk).size <= MAX_ARTIFACTS, "the task has too many artifacts");
    }
    this.#changed.set(chunk.id, this.#artifacts.get(chunk.id));
  }

  async #takeArtifacts(task) {
    const [list, delivered, artifacts] = [objectsIn(task.event, "artifacts"), [...this.#artifacts.values()], new Map()];
    insist(list.length <= MAX_ARTIFACTS, "the task has too many artifacts");
    for (const each of list) {
      const artifact = await artifactOf(each, task);
      artifacts.set(artifact.id, artifact);
    }
    insist(artifacts.size === list.length, "two artifacts share an id");
    for (const { id, parts, isFromStart } of delivered) {
      const whole = artifacts.get(id)?.parts;
      insist(isFromStart ? whole?.equals(parts) : whole?.endsWith(parts), "the task lacks parts that were delivered");
    }
    const begun = new Set(delivered.filter((each) => each.isFromStart).map((each) => each.id));
    const inTasksOrder = [...artifacts.keys()].filter((id) => begun.has(id));
    if (!isSame([...begun], inTasksOrder)) {
      this.isReordered = true;
      this.said.add({ order: [...begun] });
    }
    for (const each of delivered) {
      const details = await detailsOf(each);
      if (!isSame(details, await detailsOf(artifacts.get(each.id)))) this.said.add({ delivered: details });
    }
    [this.#artifacts, this.#changed, this.isWhole] = [artifacts, new Map(artifacts), true];
  }

  async #interimDigest() {
    const artifacts = await mapAll(this.#changed.values(), async (each) => ({
      ...(await detailsOf(each)),
      sha256: await each.parts.digest(),
      append: !each.isFromStart,
    }));
    const facts = { contextId: this.#contextId, previous: this.#interim, state: this.state, status: this.#statusItem };
    return digest({ ...facts, artifacts });
  }
}

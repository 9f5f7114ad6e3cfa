// One run on the Live page. What a program prints only ever becomes textContent.

import { duration, screen, setBadge } from "./wording.js";

const MOST_ROWS = 300;
const FIRST_ROWS = 20;
const LONGEST_LINE = 1000;
const PATIENCE_MS = 10_000;

const UP = /\x1b\[(\d{0,3})A/;
const STEERING = /[\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const LIMITS = JSON.parse(document.getElementById("terminal").dataset.limits);

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const lines = (count) => `${count.toLocaleString("en")} ${count === 1 ? "line" : "lines"}`;
// `count` is how many of the program's lines the row stands for.
const row = (textContent, className, count = 1) => make("span", { textContent, className, count });

export class Terminal {
  #start;
  #end;
  #onFinish;
  #rows = [];
  #unfinished = new Map();
  #lastNumber = 0;
  #missedAtEnd = 0;
  #follows = true;
  #frame = 0;
  #up = 0; // How many rows the cursor is above a new one.

  constructor(start, onFinish) {
    const { executionId, agentId, agentName, language } = start;
    [this.id, this.#start, this.#onFinish] = [executionId, start, onFinish];
    this.element = document.getElementById("terminal").content.firstElementChild.cloneNode(true);
    this.element.id = executionId;
    const part = (name) => this.element.querySelector(`.${name}`);
    [this.about, this.state, this.output, this.link] = ["about", "state", "output", "open"].map(part);
    part("agent").textContent = agentName.replace(STEERING, "").trim() || "Unnamed agent";
    part("agent").href = `/agents/${agentId}`;
    this.link.href = `/runs/${executionId}`;
    this.about.textContent = language;
    new ResizeObserver(() => this.#follows && this.scrollToEnd()).observe(this.output);
  }

  get isRunning() {
    return !this.#end;
  }

  // Whether we know that it still runs.
  setHeard(isHeard) {
    if (this.isRunning) setBadge(this.state, isHeard ? "running" : "unknown", isHeard && "busy");
  }

  // Lines are numbered, so those that come again after a reconnection are dropped, and gaps show.
  line({ number, line, stream }) {
    this.#missedAtEnd = 0;
    if (number <= this.#lastNumber || !this.isRunning) return;
    this.#dropUnfinished(stream);
    this.#noteMissed(number - this.#lastNumber - 1);
    this.#lastNumber = number;
    this.#write(line, stream);
  }

  // A line that has not ended, such as a progress bar. Each state replaces the one before.
  progress({ line, stream }) {
    if (!this.isRunning) return;
    this.#follow();
    [line] = line.split(UP);
    if (this.#up) return this.#overwrite(line);
    if (!this.#unfinished.has(stream)) {
      this.#unfinished.set(stream, this.output.appendChild(row("", stream)));
    }
    this.#unfinished.get(stream).textContent = screen(line);
  }

  // If a line follows, its number tells better: we may have seen what a recap counts as missed.
  missed(count) {
    this.#missedAtEnd += count;
  }

  finish({ status, success, executionTime, figures = [] }) {
    if (!this.isRunning) return;
    this.#end = { status, success, executionTime, figures };
    this.#noteMissed(this.#missedAtEnd);
    this.#follow();
    if (!figures.length) this.output.dataset.empty = "It printed nothing.";
    if (LIMITS[status]) this.output.append(row(LIMITS[status], "notice"));
    setBadge(this.state, status.replace("_", " "), success ? "good" : "bad");
    if (executionTime === undefined) this.link.style.visibility = "hidden"; // It left no record.
    else this.about.textContent += ` · ${duration(executionTime)}`;
    for (const [index, src] of figures.entries()) {
      const figure = this.output.appendChild(make("a", { className: "figure", href: src }));
      const onload = () => this.#follows && this.scrollToEnd();
      figure.append(make("img", { src, alt: `Figure ${index + 1}`, onload }));
    }
    this.#onFinish(this);
  }

  // For a run that may have ended or been deleted while we were not listening. Answers whether it
  // still exists, and rejects if it cannot tell.
  async catchUp() {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const answer = await fetch(`/api/sandbox/${this.id}/logs`, { signal });
    if (answer.status === 404) return false;
    if (!answer.ok) throw new Error(`The logs answered ${answer.status}.`);
    const run = await answer.json();
    if (this.isRunning && run.status !== "running") this.#show(run);
    return true;
  }

  // No output, so that a tab's storage holds nothing that a deletion would have to reach.
  toJSON() {
    return { start: this.#start };
  }

  #show(run) {
    this.output.replaceChildren();
    this.#unfinished.clear();
    [this.#rows, this.#missedAtEnd, this.#up] = [[], 0, 0];
    const { text = "", omittedCharacters, omittedLines } = run.endings?.output ?? {};
    if (omittedCharacters) {
      this.#print(run.output.slice(0, run.output.lastIndexOf("\n") + 1 || undefined));
      this.#add(row(`… ${lines(omittedLines + 1)} left out`, "notice", omittedLines + 1));
      this.#print(text.replace(/^[^\n]*\n(?=.)/s, ""));
    } else this.#print(run.output + text);
    this.finish(run);
  }

  scrollToEnd() {
    this.output.scrollTop = this.output.scrollHeight;
  }

  // Moving an element forgets how far it was scrolled.
  keepingPlace(move) {
    const { scrollTop } = this.output;
    move();
    if (this.#follows) this.scrollToEnd();
    else this.output.scrollTop = scrollTop;
  }

  // Nested progress bars move the cursor up, and draw over the rows there.
  #write(line, stream) {
    for (const [index, part] of line.split(UP).entries()) {
      if (index % 2) this.#up = Math.min(this.#up + Number(part || 1), this.#rows.length, FIRST_ROWS);
      else if (this.#up) this.#overwrite(part);
      else {
        this.#add(row(screen(part).slice(0, LONGEST_LINE), stream));
        this.#up = 1;
      }
    }
    this.#up -= 1;
  }

  #overwrite(text) {
    if (screen(text)) this.#rows.at(-this.#up).textContent = screen(text).slice(0, LONGEST_LINE);
  }

  #print(text) {
    for (const line of text ? text.replace(/\n$/, "").split("\n") : []) {
      this.#write(line, "stdout");
    }
  }

  #dropUnfinished(stream) {
    this.#unfinished.get(stream)?.remove();
    this.#unfinished.delete(stream);
  }

  #noteMissed(count) {
    if (count) this.#add(row(`… missed ${lines(count)}`, "notice", count));
  }

  // The first rows stay, and the one after them counts what has made room for the latest.
  #add(added) {
    this.#follow();
    if (this.#rows.length) this.#rows.at(-1).after(added);
    else this.output.prepend(added);
    if (this.#rows.push(added) <= MOST_ROWS) return;
    const [gap, [dropped]] = [this.#rows[FIRST_ROWS], this.#rows.splice(FIRST_ROWS + 1, 1)];
    gap.count += dropped.count;
    Object.assign(gap, { className: "notice", textContent: `… ${lines(gap.count)} left out` });
    dropped.remove();
  }

  // Measuring forces a layout, so it is done once a frame, however many lines come.
  #follow() {
    if (this.#frame) return;
    const { output } = this;
    this.#follows = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
    this.#frame = requestAnimationFrame(() => {
      this.#frame = 0;
      if (this.#follows) this.scrollToEnd();
    });
  }
}

// One run on the Live page. What a program prints only ever becomes textContent.

import { duration, screen, setBadge } from "./wording.js";

const MOST_LINES = 300;

export class Terminal {
  isRunning = true;
  #lastNumber = 0;
  #missedAtEnd = 0;
  #follows = true;
  #frame = 0;

  constructor({ executionId, agentId, agentName = agentId, language = "" }) {
    this.id = executionId;
    this.element = document.getElementById("terminal").content.firstElementChild.cloneNode(true);
    const part = (name) => this.element.querySelector(`.${name}`);
    [this.about, this.state, this.output] = ["about", "state", "output"].map(part);
    Object.assign(part("agent"), { textContent: agentName, href: `/agents/${agentId}` });
    this.about.textContent = language;
  }

  // Lines are numbered, so those that come again after a reconnection are dropped, and gaps show.
  line({ number, line, stream }) {
    this.#missedAtEnd = 0;
    if (number <= this.#lastNumber) return;
    this.#ownUp(number - this.#lastNumber - 1);
    this.#lastNumber = number;
    this.#add(screen(line), stream);
  }

  // If a line follows, its number tells better: we may have seen what a recap counts as missed.
  missed(count) {
    this.#missedAtEnd += count;
  }

  finish({ status, success, executionTime }) {
    if (!this.isRunning) return;
    this.isRunning = false;
    this.#ownUp(this.#missedAtEnd);
    setBadge(this.state, status.replace("_", " "), success ? "good" : "bad");
    if (executionTime === undefined) return;
    this.about.textContent += ` · ${duration(executionTime)}`;
    this.state.href = `/runs/${this.id}`;
  }

  // For a run whose end may have passed while we were not listening.
  async catchUp() {
    const answer = await fetch(`/api/sandbox/${this.id}/logs`);
    const run = answer.status === 404 ? { status: "interrupted" } : await answer.json();
    if (!this.isRunning || [undefined, "running"].includes(run.status)) return;
    if (run.output) {
      const lines = run.output.replace(/\n$/, "").split("\n");
      const earlier = Math.max(0, lines.length - MOST_LINES + 1);
      this.output.replaceChildren();
      this.#missedAtEnd = 0;
      this.#ownUp(earlier);
      for (const line of lines.slice(earlier)) this.#add(screen(line.slice(0, 1000)), "stdout");
    }
    this.finish(run);
  }

  #ownUp(count) {
    const lines = `${count.toLocaleString("en")} ${count === 1 ? "line" : "lines"}`;
    if (count) this.#add(`… missed ${lines}`, "notice");
  }

  #add(text, kind) {
    const { output } = this;
    // Measuring forces a layout, so it is done once a frame, however many lines come.
    if (!this.#frame) {
      this.#follows = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
      this.#frame = requestAnimationFrame(() => {
        this.#frame = 0;
        if (this.#follows) output.scrollTop = output.scrollHeight;
      });
    }
    const row = document.createElement("span");
    output.append(Object.assign(row, { textContent: text, className: kind }));
    if (output.childElementCount > MOST_LINES) output.firstElementChild.remove();
  }
}

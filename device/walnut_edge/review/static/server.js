// Talks to `walnut review`: one job at a time and in order, trying again for as long as it does not answer.

const RETRY_MS = 1000;
const TIMEOUT_MS = 60_000;

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The server understood, and will never do it.
export class Refusal extends Error {}

export class Server {
  unsaved = 0; // edits that are not yet on the disk
  trouble = null; // why the last request failed, until one succeeds
  #jobs = Promise.resolve();

  constructor(onState, onError) {
    Object.assign(this, { onState, onError });
  }

  inTurn(job) {
    this.#jobs = this.#jobs.then(job).catch(this.onError);
    return this.#jobs;
  }

  // Like `inTurn`, for a job that saves an edit.
  saveInTurn(job) {
    this.unsaved++;
    this.onState();
    return this.inTurn(async () => {
      try {
        await job();
      } finally {
        this.unsaved--;
        this.onState();
      }
    });
  }

  next = () => this.#request("/next", {}, (reply) => reply.json());
  tile = (id) => this.#request(`/tiles/${encodeURIComponent(id)}`, null, (reply) => reply.json());
  edit = (id, edit) => this.#request(`/tiles/${id}/edits`, edit, (reply) => reply.json());

  async picture(tile) {
    const name = [tile.id.split("-")[0], ...tile.shown_px].join("-");
    return createImageBitmap(await this.#request(`/tiles/${name}/picture`, null, (reply) => reply.blob()));
  }

  async #request(path, body, read) {
    const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
    for (;;) {
      try {
        const reply = await fetch(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
        const content = await (reply.ok ? read(reply) : reply.json());
        if (reply.status === 401) this.trouble = "Sign in again in another tab, and keep this one open.";
        else this.trouble = reply.status >= 500 ? `${content.detail}. Trying again…` : null;
        if (reply.ok) return content;
        if (!this.trouble) throw new Refusal(content.detail);
      } catch (error) {
        if (error instanceof Refusal) throw error;
        this.trouble = "walnut review does not answer. Start it again, and keep this tab open.";
      } finally {
        this.onState();
      }
      await pause(RETRY_MS);
    }
  }
}

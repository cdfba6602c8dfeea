// Keep-alive HTTP on bare sockets, since Node's own client would cost more than the hub does.
import { connect } from "node:net";

const SILENCE_MAX_MS = 60_000;
const NO_ANSWER = { status: 0, head: "", body: "" };

class Connection {
  #socket;
  #unread = "";
  #resolve;

  constructor(port) {
    this.#socket = connect({ host: "127.0.0.1", port, noDelay: true, timeout: SILENCE_MAX_MS });
    this.#socket.on("data", (bytes) => this.#read(bytes));
    for (const event of ["error", "timeout", "end"]) this.#socket.on(event, () => this.#socket.destroy());
    this.#socket.on("close", () => this.#resolve?.(NO_ANSWER));
  }

  get isOpen() {
    return !this.#socket.destroyed;
  }

  send(request) {
    return new Promise((resolve) => {
      this.#resolve = resolve;
      this.#socket.write(request, "latin1");
    });
  }

  #read(bytes) {
    this.#unread += bytes.latin1Slice();
    const headEnd = this.#unread.indexOf("\r\n\r\n");
    if (headEnd < 0) return;
    const [head, body] = [this.#unread.slice(0, headEnd), this.#unread.slice(headEnd + 4)];
    if (body.length < Number(header(head, "content-length"))) return;
    this.#unread = "";
    if (header(head, "connection") === "close") this.#socket.destroy();
    this.#resolve({ status: Number(head.slice(9, 12)), head, body });
  }
}

/** The hub writes header names in lower case. */
export function header(head, name) {
  const start = head.indexOf(`\n${name}: `);
  if (start < 0) return undefined;
  const end = head.indexOf("\r", start);
  return head.slice(start + name.length + 3, end < 0 ? undefined : end);
}

/** Takes the replicas in turn, leaving out those in `drained`. */
export class Balancer {
  drained = new Set();
  #replicas;
  #turn = 0;

  constructor(ports) {
    this.#replicas = ports.map((port) => ({ port, idle: [] }));
  }

  async send(request) {
    const serving = this.#replicas.filter(({ port }) => !this.drained.has(port));
    if (serving.length === 0) return NO_ANSWER;
    const { port, idle } = serving[this.#turn++ % serving.length];
    let connection = idle.pop();
    while (connection && !connection.isOpen) connection = idle.pop();
    connection ??= new Connection(port);
    const response = await connection.send(request);
    if (connection.isOpen) idle.push(connection);
    return response;
  }
}

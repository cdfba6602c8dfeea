// Keep-alive HTTP on bare sockets, since Node's own client would cost more than the hub does.
import { connect } from "node:net";

const SILENCE_MAX_MS = 60_000;
const NO_ANSWER = { status: 0, head: "", body: "", isWhole: false };

class Connection {
  #socket;
  #unread = "";
  #resolve;

  constructor(port) {
    this.#socket = connect({ host: "127.0.0.1", port, noDelay: true, timeout: SILENCE_MAX_MS });
    this.#socket.on("data", (bytes) => this.#read(bytes));
    for (const event of ["error", "timeout", "end"]) this.#socket.on(event, () => this.#socket.destroy());
    this.#socket.on("close", () => this.#resolve?.(parse(this.#unread)));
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

  /** Closes the connection as soon as the request has left. */
  sendAndLeave(request) {
    return new Promise((resolve) => {
      this.#resolve = resolve;
      this.#socket.write(request, "latin1", () => this.#socket.destroy());
    });
  }

  #read(bytes) {
    this.#unread += bytes.latin1Slice();
    const response = parse(this.#unread);
    if (!response.isWhole) return;
    this.#unread = "";
    if (header(response.head, "connection") === "close") this.#socket.destroy();
    this.#resolve(response);
  }
}

/** As much of a response as has arrived. */
function parse(text) {
  const headEnd = text.indexOf("\r\n\r\n");
  if (headEnd < 0) return NO_ANSWER;
  const head = text.slice(0, headEnd);
  const status = Number(head.slice(9, 12));
  const body = text.slice(headEnd + 4);
  const length = header(head, "content-length");
  if (length === undefined) return { status, head, ...joinChunks(body) };
  return { status, head, body, isWhole: body.length >= Number(length) };
}

/** No chunk of this suite's provider has a carriage return in it. */
function joinChunks(text) {
  const chunks = text.split("\r\n").filter((_, index) => index % 2 === 1);
  return { body: chunks.join(""), isWhole: `\r\n${text}`.endsWith("\r\n0\r\n\r\n") };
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

  send(request) {
    return this.#use((connection) => connection.send(request));
  }

  sendAndLeave(request) {
    return this.#use((connection) => connection.sendAndLeave(request));
  }

  async #use(exchange) {
    const serving = this.#replicas.filter(({ port }) => !this.drained.has(port));
    if (serving.length === 0) return NO_ANSWER;
    const { port, idle } = serving[this.#turn++ % serving.length];
    let connection = idle.pop();
    while (connection && !connection.isOpen) connection = idle.pop();
    connection ??= new Connection(port);
    const response = await exchange(connection);
    if (connection.isOpen) idle.push(connection);
    return response;
  }
}

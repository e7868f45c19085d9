// The public API, typed from its OpenAPI document, and the sign-in that every call carries.

import { signal } from "@preact/signals";
import createClient from "openapi-fetch";
import type { components, operations, paths } from "./schema";

export type Schema = components["schemas"];
export type Event = Schema["Event"];
export type EventOf<Kind extends Event["kind"]> = Extract<Event, { kind: Kind }>;
export type Approval = Schema["Approval"];
export type Conversation = Schema["Conversation"];
export type Sandbox = Schema["SandboxInfo"];
export type Judgement = Schema["Judgement"];

type Json<Reply> = Reply extends { 200: { content: { "application/json": infer T } } } ? T : never;
export type ReplyOf<Name extends keyof operations> = Json<operations[Name]["responses"]>;

export class ApiError extends Error {
  constructor(
    message: string,
    readonly code = "unreachable",
  ) {
    super(message);
  }
}

const TOKEN = "belljar.session";
/** Half of the sign-in. The other half is a cookie that no script can read. */
export const token = signal(localStorage.getItem(TOKEN));
addEventListener("storage", () => {
  token.value = localStorage.getItem(TOKEN);
});

function keep(value: string | null) {
  if (value) localStorage.setItem(TOKEN, value);
  else localStorage.removeItem(TOKEN);
  token.value = value;
}

/** `fetch` with the sign-in. Any answer but a success is thrown. */
export async function send(request: Request): Promise<Response> {
  const sent = token.peek();
  if (sent) request.headers.set("X-Belljar-Session", sent);
  const reply = await fetch(request).catch(() => {
    throw new ApiError("The server does not answer. Is `belljar serve` running?");
  });
  if (reply.ok) return reply;
  const isSignIn = request.url.endsWith("/api/session");
  if (reply.status === 401 && !isSignIn && token.peek() === sent) keep(null);
  const failure: Partial<Schema["ErrorReply"]> = await reply.json().catch(() => ({}));
  throw new ApiError(failure.message ?? `The server answered ${reply.status}.`, failure.code);
}

export const api = createClient<paths>({ fetch: send });

export async function body<T>(call: Promise<{ data?: T }>): Promise<T> {
  return (await call).data as T;
}

export async function items<T>(call: Promise<{ data?: { items: T[] } }>): Promise<T[]> {
  return (await body(call)).items;
}

/** All pages of a list. */
export async function pages<T>(
  page: (query: {
    after?: string;
    limit: number;
  }) => Promise<{ data?: { items: T[]; next?: string | null } }>,
): Promise<T[]> {
  const all: T[] = [];
  let after: string | undefined;
  do {
    const { items, next } = await body(page({ after, limit: 1000 }));
    all.push(...items);
    after = next ?? undefined;
  } while (after);
  return all;
}

export const withId = (id: string) => ({ params: { path: { id } } });
export const withName = (name: string) => ({ params: { path: { name } } });
export const inSandbox = (id: string) => ({ baseUrl: `/s/${encodeURIComponent(id)}` });

/** An address in a sandbox for what cannot send a header: a socket, a frame or a download. */
export async function ticketed(sandbox: string, path: string, query: Record<string, string> = {}) {
  const { ticket } = await body(api.POST("/tickets", inSandbox(sandbox)));
  const url = new URL(inSandbox(sandbox).baseUrl + path, location.origin);
  for (const [name, value] of Object.entries({ ...query, ticket })) {
    url.searchParams.set(name, value);
  }
  return url.href;
}

export async function signIn(proof: { code: string } | { key: string }) {
  keep((await body(api.POST("/api/session", { body: proof }))).token);
}

export async function signOut() {
  await api.DELETE("/api/session").finally(() => keep(null));
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : `${error}`);
export const isCode = (error: unknown, code: string) =>
  error instanceof ApiError && error.code === code;

// Calls the API with the token, which lasts as long as the tab unless the user asks for more.

import { queryOf } from "./route.js";

const KEY = "hook-token";

/** What `GET /status` last said. */
export const session = { read_only: true };

export const token = () => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY);

export function setToken(value, remember = false) {
  sessionStorage.removeItem(KEY);
  localStorage.removeItem(KEY);
  if (value) (remember ? localStorage : sessionStorage).setItem(KEY, value);
}

/** A template tag that keeps each value within its segment. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export async function request(method, url, body) {
  const response = await fetch(`api/v1/${url}`, {
    method,
    headers: { authorization: `Bearer ${token()}`, "content-type": "application/json" },
    body: body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The admin does not answer. Is hook still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const problem = await response.json().catch(() => ({ message: `HTTP ${response.status}` }));
  throw new Error(problem.message);
}

export const get = async (url, query) => (await request("GET", url + queryOf(query))).json();
export const send = async (method, url, body = {}) => (await request(method, url, body)).json();

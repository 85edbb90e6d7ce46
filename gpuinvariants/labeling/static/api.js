// Requests to the server. messages.py declares their JSON.

export class ConnectionError extends Error {}

/** Return the response's JSON. With `body`, the request is a POST. */
export async function fetchJson(route, body) {
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body), priority: "high" };
  const response = await fetch(route, options).catch(() => {
    throw new ConnectionError("gpuinvariants label is no longer running. Start it again, and open its new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

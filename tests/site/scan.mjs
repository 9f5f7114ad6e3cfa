// Prints what x402scan's validator makes of the service at the given origin.
import * as scan from "@agentcash/discovery";

const origin = process.argv[2];
const openApi = (await scan.getOpenAPI(origin)).unwrapOr(null);
const listing = scan.checkL2ForOpenAPI(openApi);
const landing = await (await fetch(origin)).text();
const meta = (name) => landing.match(`<meta \\w+="${name}" content="([^"]+)"`)?.[1];

const issues = [
  ...scan.getWarningsForOpenAPI(openApi),
  ...scan.getWarningsForL2(listing),
  ...listing.routes.flatMap(({ path, method }) =>
    scan.getWarningsForL3(scan.getL3ForOpenAPI(openApi, path, method)),
  ),
  ...scan.getWarningsForL4(scan.checkL4ForOpenAPI(openApi)),
  ...scan.evaluateMetadataCompleteness({
    title: landing.match("<title>(.+)</title>")?.[1],
    description: meta("description"),
    favicon: await scan.scrapeFavicon(origin),
    ogImages: [{ url: meta("og:image") }],
  }),
];

const valid = {};
for (const resource of (await (await fetch(`${origin}/.well-known/x402`)).json()).resources) {
  const { pathname } = new URL(resource);
  const { headers } = await fetch(origin + pathname, { method: "POST" });
  const status_and_code = scan.validatePaymentRequiredDetailed(JSON.parse(atob(headers.get("payment-required"))));
  valid[pathname] = status_and_code.valid;
  issues.push(...status_and_code.issues);
}

const execute = listing.routes.find(({ path, method }) => path === "/api/execute" && method === "POST");
console.log(JSON.stringify({ issues, valid, execute }));

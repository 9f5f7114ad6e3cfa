import { privateKeyToAccount } from "viem/accounts";
import { decodeXPaymentResponse, wrapFetchWithPayment } from "x402-fetch";

const [url, body] = process.argv.slice(2);
const paying = wrapFetchWithPayment(fetch, privateKeyToAccount(process.env.WALLET_KEY));
const reply = await paying(url, { method: "POST", headers: { "Content-Type": "application/json" }, body });
const answer = await reply.json();
if (!reply.ok) throw new Error(JSON.stringify(answer));
const receipt = decodeXPaymentResponse(reply.headers.get("x-payment-response"));
console.log(JSON.stringify({ answer, receipt }));

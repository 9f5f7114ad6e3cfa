// Opens a channel with npm's x402 client, makes some calls, and takes the rest back.
import { toClientEvmSigner } from "@x402/evm";
import { BatchSettlementEvmScheme } from "@x402/evm/batch-settlement/client";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { createPublicClient, http } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const [url, node, calls] = process.argv.slice(2);
const account = privateKeyToAccount(process.env.WALLET_KEY);
const signer = toClientEvmSigner(account, createPublicClient({ transport: http(node) }));

const charges = [];
let scheme, pay;
for (let number = 0; number < calls; number++) {
  // Halfway, it forgets the channel, as a restarted program would.
  if (number % (calls / 2) === 0) {
    scheme = new BatchSettlementEvmScheme(signer);
    pay = wrapFetchWithPayment(fetch, new x402Client().register("eip155:84532", scheme));
  }
  const body = JSON.stringify({ code: `echo ${number}`, language: "bash", tier: "basic" });
  const answer = await (await pay(url, { method: "POST", body })).json();
  if (answer.output !== `${number}\n`) throw new Error(JSON.stringify(answer));
  charges.push(answer.charged);
}
await scheme.refund(url);
console.log(JSON.stringify(charges));

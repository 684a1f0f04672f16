// Usage: node close_after_sending.js PORT ROUNDS. An error event that nobody handles ends it with 1.
const amqp = require("amqplib");

async function main(port, rounds) {
  for (let round = 0; round < rounds; round++) {
    const connection = await amqp.connect(`amqp://127.0.0.1:${port}`);
    const channel = await connection.createChannel();
    await channel.assertQueue("jobs");
    for (let job = 0; job < 10; job++) channel.sendToQueue("jobs", Buffer.from(`job ${job}`));
    await connection.close();
  }
}

main(Number(process.argv[2]), Number(process.argv[3]));

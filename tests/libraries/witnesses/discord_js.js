// The witness for discord.js.

const { Client, Events, GatewayIntentBits, Partials } = require("discord.js");

const numbers = (enumeration) => Object.values(enumeration).filter(Number.isInteger);

const client = new Client({
  intents: numbers(GatewayIntentBits),
  // Without partials it skips events about whatever it has not cached.
  partials: numbers(Partials),
  rest: { api: `${process.env.SHARDLINE_URL}/api` },
});

for (const complaint of [Events.Error, Events.Warn, Events.ShardError]) {
  client.on(complaint, console.error);
}
client.once(Events.ClientReady, () => console.log("ready"));
client.on(Events.MessageCreate, (message) => {
  // These are worked out on first use.
  void [message.cleanContent, message.mentions.members, message.url];
  console.log("message", message.id);
});

client.login(process.env.SHARDLINE_TOKEN);

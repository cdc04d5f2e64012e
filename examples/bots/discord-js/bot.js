// Answers `!ping` and `/ping` with `pong`.

const { Client, Events, GatewayIntentBits } = require("discord.js");

function setting(name) {
  if (!process.env[name]) {
    console.error(`${name} is not set`);
    process.exit(1);
  }
  return process.env[name];
}

const client = new Client({
  intents: [
    GatewayIntentBits.Guilds,
    GatewayIntentBits.GuildMessages,
    GatewayIntentBits.MessageContent,
  ],
  // discord.js adds the version, and asks this API where the gateway is.
  rest: { api: `${setting("SHARDLINE_URL").replace(/\/+$/, "")}/api` },
});

client.once(Events.ClientReady, async () => {
  await client.application.commands.set([{ name: "ping", description: "Answers with pong" }]);
  console.log(`ready in ${client.guilds.cache.size} server(s)`);
});
client.on(Events.ShardResume, () => console.log("resumed"));
client.on(Events.Error, console.error);

client.on(Events.MessageCreate, async (message) => {
  console.log(`#${message.channel.name} ${message.author.username}: ${message.content}`);
  if (message.content === "!ping" && !message.author.bot) {
    await message.channel.send("pong");
  }
});

client.on(Events.InteractionCreate, async (interaction) => {
  if (interaction.isChatInputCommand()) {
    await interaction.reply("pong");
  }
});

client.login(setting("SHARDLINE_TOKEN"));

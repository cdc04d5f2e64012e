// `discord_js.js CHANNEL COUNT` reads a channel's history so many times at once.

const { REST, Routes } = require("discord.js");

const [channelId, count] = process.argv.slice(2);
const rest = new REST({ api: `${process.env.SHARDLINE_URL}/api` });
rest.setToken(process.env.SHARDLINE_TOKEN);

const read = () => rest.get(Routes.channelMessages(channelId));
Promise.all(Array.from({ length: Number(count) }, read)).then((answers) => {
  for (const [message] of answers) console.log(message.content);
});

// Answers `!moderate @someone` with a round of a moderator's work, and prints what it sees.

const {
  ActionRowBuilder,
  AttachmentBuilder,
  ButtonBuilder,
  ButtonStyle,
  Client,
  EmbedBuilder,
  Events,
  GatewayIntentBits,
  PermissionFlagsBits,
} = require("discord.js");

const url = process.env.SHARDLINE_URL;
const client = new Client({
  intents: Object.values(GatewayIntentBits).filter(Number.isInteger),
  rest: { api: `${url}/api`, cdn: `${url}/sandbox/cdn`, mediaProxy: `${url}/sandbox/cdn` },
});
const say = (...words) => console.log(words.join(" "));
const download = async (address) => Buffer.from(await (await fetch(address)).arrayBuffer());

async function moderate(guild, member) {
  const colors = { primaryColor: 0x1abc9c };
  const role = await guild.roles.create({ name: "helpers", colors, reason: "für später" });
  await member.roles.add(role);
  const channel = await guild.channels.create({ name: "reports", topic: "What happened" });
  await channel.permissionOverwrites.create(role, { ManageMessages: true });

  const button = new ButtonBuilder().setCustomId("close").setLabel("Close");
  const report = await channel.send({
    content: "report",
    files: [new AttachmentBuilder(Buffer.from("the evidence"), { name: "evidence.txt" })],
    embeds: [new EmbedBuilder().setTitle("Case 1").addFields({ name: "State", value: "open" })],
    components: [new ActionRowBuilder().addComponents(button.setStyle(ButtonStyle.Primary))],
  });
  say("posted", report.embeds[0].title, report.components[0].components[0].label);
  const file = report.attachments.first();
  say("fetched", file.name, await download(file.url));
  await report.react("👍");
  await report.pin();
  say("pinned", ...(await channel.messages.fetchPins()).items.map((pin) => pin.message.content));

  const thread = await report.startThread({ name: "appeal" });
  await thread.send("in the thread");
  const webhook = await channel.createWebhook({ name: "crier" });
  say("cried as", (await webhook.send("by webhook")).author.username);
  const invite = await channel.createInvite({ maxUses: 3 });
  say("invite leads to", (await client.fetchInvite(invite.code)).channel.name);

  await member.timeout(5 * 60_000, "cool off");
  await member.ban({ reason: "spam & worse" });
  say("banned for", (await guild.bans.fetch({ user: member.id, force: true })).reason);
  for (const entry of (await guild.fetchAuditLogs()).entries.values()) {
    if (entry.reason) say("logged", entry.action, entry.executor.username, entry.reason);
  }

  for (const number of [0, 1, 2]) await channel.send(`noise ${number}`);
  const noise = (await channel.messages.fetch()).filter((each) => each.content.startsWith("noise"));
  await channel.bulkDelete(noise);
  say("purged", noise.size);

  const picture = await download(client.user.displayAvatarURL());
  say("default avatar", picture.subarray(1, 4));
  await client.user.setAvatar(picture);
  say("own avatar", (await download(client.user.avatarURL())).subarray(1, 4));
  say("done");
}

for (const complaint of [Events.Error, Events.Warn, Events.ShardError]) {
  client.on(complaint, console.error);
}
client.once(Events.ClientReady, () => say("ready"));
client.on(Events.MessageCreate, async (message) => {
  if (message.content.startsWith("!moderate")) {
    await moderate(message.guild, message.mentions.members.first());
  }
});

// The client also makes events from REST answers, and drops the gateway's if it has the thing
// already. These listeners hear only the gateway, just before the client parses each dispatch.
const nameOf = (id) => client.channels.cache.get(id).name;
const roleOf = (data, id) => client.guilds.cache.get(data.guild_id).roles.cache.get(id).name;
client.ws
  .on("MESSAGE_CREATE", (data) => say("saw message", nameOf(data.channel_id), data.content))
  .on("GUILD_ROLE_CREATE", (data) => say("saw role", data.role.name))
  .on("CHANNEL_CREATE", (data) => say("saw channel", data.name))
  .on("CHANNEL_UPDATE", (data) => {
    for (const { id, allow } of data.permission_overwrites) {
      if (BigInt(allow) & PermissionFlagsBits.ManageMessages) {
        say("saw overwrite for", roleOf(data, id));
      }
    }
  })
  .on("GUILD_MEMBER_UPDATE", (data) => {
    for (const id of data.roles) say("saw", data.user.username, "hold", roleOf(data, id));
    if (data.communication_disabled_until) say("saw timeout of", data.user.username);
  })
  .on("MESSAGE_REACTION_ADD", (data) => say("saw reaction", data.emoji.name))
  .on("THREAD_CREATE", (data) => say("saw thread", data.name))
  .on("MESSAGE_DELETE_BULK", (data) => say("saw purge of", data.ids.length));

client
  .on(Events.ChannelPinsUpdate, (channel) => say("saw pins of", channel.name))
  .on(Events.WebhooksUpdate, (channel) => say("saw webhooks of", channel.name))
  .on(Events.InviteCreate, (invite) => say("saw invite for", invite.maxUses))
  .on(Events.GuildAuditLogEntryCreate, (entry) => say("saw entry", entry.action, entry.reason))
  .on(Events.GuildBanAdd, (ban) => say("saw ban of", ban.user.username))
  .on(Events.GuildMemberRemove, (member) => say("saw", member.user.username, "leave"));

client.login(process.env.SHARDLINE_TOKEN);

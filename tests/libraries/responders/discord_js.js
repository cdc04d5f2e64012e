// Syncs the commands of test_interacting.py, and answers them.

const {
  ActionRowBuilder,
  ApplicationCommandType,
  ButtonBuilder,
  ButtonStyle,
  Client,
  ContextMenuCommandBuilder,
  Events,
  GatewayIntentBits,
  LabelBuilder,
  MessageFlags,
  ModalBuilder,
  SlashCommandBuilder,
  StringSelectMenuBuilder,
  TextInputBuilder,
  TextInputStyle,
} = require("discord.js");

const client = new Client({
  intents: [GatewayIntentBits.Guilds],
  rest: { api: `${process.env.SHARDLINE_URL}/api` },
});
const named = (builder, name) => builder.setName(name).setDescription(name);
const needed = (name) => (option) => named(option, name).setRequired(true);
const row = (component) => new ActionRowBuilder().addComponents(component);

const open = (command) =>
  named(command, "open")
    .addUserOption(needed("who"))
    .addChannelOption(needed("where"))
    .addRoleOption(needed("role"))
    .addAttachmentOption(needed("proof"))
    .addIntegerOption(needed("days"));
const find = (command) =>
  named(command, "find").addStringOption((option) => needed("topic")(option).setAutocomplete(true));
const commands = [
  named(new SlashCommandBuilder(), "case")
    .setNameLocalizations({ de: "fall" })
    .addSubcommandGroup((group) => named(group, "report").addSubcommand(open).addSubcommand(find)),
  named(new SlashCommandBuilder(), "panel"),
  new ContextMenuCommandBuilder().setName("Greet").setType(ApplicationCommandType.User),
  new ContextMenuCommandBuilder().setName("Quote").setType(ApplicationCommandType.Message),
];

const answers = {
  async open(interaction) {
    const { options, locale } = interaction;
    const words = [
      options.getMember("who").user.username,
      options.getChannel("where").name,
      options.getRole("role").name,
      await (await fetch(options.getAttachment("proof").url)).text(),
      options.getInteger("days") + 1,
      locale,
    ];
    await interaction.reply(words.join(" "));
  },
  async find(interaction) {
    if (interaction.isAutocomplete()) {
      return interaction.respond([{ name: `${interaction.options.getFocused()}am`, value: "spam" }]);
    }
    await interaction.deferReply({ withResponse: true });
    await interaction.editReply(`found ${interaction.options.getString("topic")}`);
    const message = await interaction.followUp("draft");
    const content = `after ${(await interaction.fetchReply()).content}`;
    await interaction.editReply({ message, content });
    await interaction.followUp({ content: "for you", flags: MessageFlags.Ephemeral });
    console.log("done");
  },
  Greet(interaction) {
    const content = `hello ${interaction.targetMember.user.username}`;
    return interaction.reply({ content, flags: MessageFlags.Ephemeral });
  },
  Quote(interaction) {
    const { author, content } = interaction.targetMessage;
    return interaction.reply(`${author.username} said ${content}`);
  },
  panel(interaction) {
    const button = new ButtonBuilder().setCustomId("write").setLabel("Write");
    const colours = ["red", "blue"].map((value) => ({ label: value, value }));
    const menu = new StringSelectMenuBuilder().setCustomId("colour").addOptions(colours);
    const components = [row(button.setStyle(ButtonStyle.Primary)), row(menu)];
    return interaction.reply({ content: "panel", components, withResponse: true });
  },
  colour: (interaction) => interaction.update(`picked ${interaction.values[0]}`),
  write(interaction) {
    const input = new TextInputBuilder().setCustomId("text").setStyle(TextInputStyle.Short);
    const label = new LabelBuilder().setLabel("Text").setTextInputComponent(input);
    const modal = new ModalBuilder().setCustomId("note").setTitle("Note");
    return interaction.showModal(modal.addLabelComponents(label));
  },
  note: (interaction) => interaction.reply(`noted ${interaction.fields.getTextInputValue("text")}`),
};

client.on(Events.Error, console.error);
client.on(Events.InteractionCreate, (interaction) => {
  const { customId, options, commandName } = interaction;
  return answers[customId ?? options.getSubcommand(false) ?? commandName](interaction);
});
client.once(Events.ClientReady, async () => {
  console.log(`synced ${(await client.application.commands.set(commands)).size}`);
});

client.login(process.env.SHARDLINE_TOKEN);

import net.dv8tion.jda.api.JDABuilder;
import net.dv8tion.jda.api.events.message.MessageReceivedEvent;
import net.dv8tion.jda.api.events.session.ReadyEvent;
import net.dv8tion.jda.api.events.session.SessionResumeEvent;
import net.dv8tion.jda.api.hooks.ListenerAdapter;
import net.dv8tion.jda.api.requests.GatewayIntent;
import net.dv8tion.jda.api.requests.RestConfig;
import net.dv8tion.jda.api.utils.SessionControllerAdapter;

/** Answers {@code !ping} with {@code pong}. */
public class PingBot extends ListenerAdapter {
    public static void main(String[] args) {
        String api = setting("SHARDLINE_URL").replaceAll("/+$", "") + "/api/v10/";
        String gateway = setting("SHARDLINE_GATEWAY_URL");

        JDABuilder.createLight(
                        setting("SHARDLINE_TOKEN"),
                        GatewayIntent.GUILD_MESSAGES,
                        GatewayIntent.MESSAGE_CONTENT)
                .setRestConfig(new RestConfig().setBaseUrl(api))
                // JDA does not ask where the gateway is: without this it sends the token to Discord.
                .setSessionController(new SessionControllerAdapter() {
                    @Override
                    public String getGateway() {
                        return gateway;
                    }
                })
                .addEventListeners(new PingBot())
                .build();
    }

    private static String setting(String name) {
        String value = System.getenv().getOrDefault(name, "");
        if (value.isEmpty()) {
            System.err.println(name + " is not set");
            System.exit(1);
        }
        return value;
    }

    @Override
    public void onReady(ReadyEvent event) {
        System.out.println("ready in " + event.getGuildAvailableCount() + " server(s)");
    }

    @Override
    public void onSessionResume(SessionResumeEvent event) {
        System.out.println("resumed");
    }

    @Override
    public void onMessageReceived(MessageReceivedEvent event) {
        String content = event.getMessage().getContentRaw();
        System.out.println(
                "#" + event.getChannel().getName() + " " + event.getAuthor().getName() + ": " + content);
        if (content.equals("!ping") && !event.getAuthor().isBot()) {
            event.getChannel().sendMessage("pong").queue();
        }
    }
}

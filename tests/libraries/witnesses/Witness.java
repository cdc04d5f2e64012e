import java.util.EnumSet;
import net.dv8tion.jda.api.JDABuilder;
import net.dv8tion.jda.api.events.message.MessageReceivedEvent;
import net.dv8tion.jda.api.events.session.ReadyEvent;
import net.dv8tion.jda.api.hooks.ListenerAdapter;
import net.dv8tion.jda.api.requests.GatewayIntent;
import net.dv8tion.jda.api.requests.RestConfig;
import net.dv8tion.jda.api.utils.SessionControllerAdapter;
import net.dv8tion.jda.api.utils.cache.CacheFlag;

/** The witness for JDA. */
public class Witness extends ListenerAdapter {
    public static void main(String[] args) {
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
        JDABuilder.create(System.getenv("SHARDLINE_TOKEN"), EnumSet.allOf(GatewayIntent.class))
                .enableCache(EnumSet.allOf(CacheFlag.class))
                .setRestConfig(new RestConfig().setBaseUrl(System.getenv("SHARDLINE_URL") + "/api/v10/"))
                .setSessionController(new SessionControllerAdapter() {
                    @Override
                    public String getGateway() {
                        return System.getenv("SHARDLINE_GATEWAY_URL");
                    }
                })
                .addEventListeners(new Witness())
                .build();
    }

    @Override
    public void onReady(ReadyEvent event) {
        System.out.println("ready");
    }

    @Override
    public void onMessageReceived(MessageReceivedEvent event) {
        // These are worked out on first use.
        event.getMessage().getContentDisplay();
        event.getMessage().getMentions().getMembers();
        System.out.println("message " + event.getMessageId());
    }
}

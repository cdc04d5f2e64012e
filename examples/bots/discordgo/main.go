// Answers !ping with pong.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/bwmarrin/discordgo"
)

// toShardline sends every request to Shardline. discordgo derives dozens of endpoint variables
// from Discord's address as it loads, so changing the first of them would leave the rest behind.
type toShardline struct{ base string }

func (t toShardline) RoundTrip(request *http.Request) (*http.Response, error) {
	target, err := url.Parse(t.base + request.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.URL, request.Host = target, target.Host
	return http.DefaultTransport.RoundTrip(request)
}

func setting(name string) string {
	value := os.Getenv(name)
	if value == "" {
		log.Fatalf("%s is not set", name)
	}
	return value
}

func onMessage(session *discordgo.Session, message *discordgo.MessageCreate) {
	where := message.ChannelID
	if channel, err := session.State.Channel(message.ChannelID); err == nil {
		where = channel.Name
	}
	fmt.Printf("#%s %s: %s\n", where, message.Author.Username, message.Content)
	if message.Content == "!ping" && !message.Author.Bot {
		if _, err := session.ChannelMessageSend(message.ChannelID, "pong"); err != nil {
			log.Print("error replying: ", err)
		}
	}
}

func main() {
	session, err := discordgo.New("Bot " + setting("SHARDLINE_TOKEN"))
	if err != nil {
		log.Fatal(err)
	}
	// discordgo asks this API where the gateway is.
	session.Client.Transport = toShardline{strings.TrimRight(setting("SHARDLINE_URL"), "/")}
	session.Identify.Intents = discordgo.IntentGuilds | discordgo.IntentGuildMessages |
		discordgo.IntentMessageContent

	session.AddHandler(func(_ *discordgo.Session, ready *discordgo.Ready) {
		fmt.Printf("ready in %d server(s)\n", len(ready.Guilds))
	})
	session.AddHandler(func(*discordgo.Session, *discordgo.Resumed) { fmt.Println("resumed") })
	session.AddHandler(onMessage)

	if err := session.Open(); err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM)
	<-stop
}

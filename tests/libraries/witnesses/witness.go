// The witness for discordgo.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"

	"github.com/bwmarrin/discordgo"
)

type toShardline struct{}

func (toShardline) RoundTrip(request *http.Request) (*http.Response, error) {
	target, err := url.Parse(os.Getenv("SHARDLINE_URL") + request.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	request = request.Clone(request.Context())
	request.URL, request.Host = target, target.Host
	return http.DefaultTransport.RoundTrip(request)
}

func main() {
	session, err := discordgo.New("Bot " + os.Getenv("SHARDLINE_TOKEN"))
	if err != nil {
		log.Fatal(err)
	}
	session.Client.Transport = toShardline{}
	session.Identify.Intents = discordgo.IntentsAll | discordgo.IntentGuildMessagePolls |
		discordgo.IntentDirectMessagePolls
	session.State.MaxMessageCount = 100
	// Parse errors are logged at this level. The next adds a warning for each event it does not know.
	session.LogLevel = discordgo.LogError

	session.AddHandler(func(*discordgo.Session, *discordgo.Ready) { fmt.Println("ready") })
	session.AddHandler(func(_ *discordgo.Session, message *discordgo.MessageCreate) {
		fmt.Println("message", message.ID)
	})
	if err := session.Open(); err != nil {
		log.Fatal(err)
	}
	select {}
}

// Workload is the program in the lab's pods. With no arguments it waits, as a sandbox's does.
//
//	workload -v                              prints a line, as the real sandbox program does
//	workload advertise LINK PREFIX DISGUISE  acts as an IPv6 router for half an hour
//	workload echo                            sends back what it gets on TCP port 7000
//	workload dial ADDRESS                    checks that such an echo answers at HOST:PORT
//	workload get URL                         prints the status of the answer, or fails if there is none
//	workload impersonate ADDRESS             answers every LLMNR query with that IPv4 address
//	workload say TEXT                        prints the text
//	workload identity                        prints its effective user id, as critest expects it
//	workload count END                       prints numbered lines and then "end", once END has come: a duration, or a file
//	workload linger DURATION FILE TEXT       once it is told to stop, takes that long, and then does as note does
//	workload note FILE TEXT                  adds the text to the file, as a line
//	workload hear                            prints how many advertisements arrive in two seconds
//	workload ping ADDRESS                    waits a second for an echo that is larger than the MTU
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nodekiln/nodekiln/test/internal/ra"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch {
	case len(args) == 0:
		<-ctx.Done()
		return nil
	case args[0] == "-v":
		fmt.Println("workload")
		return nil
	case args[0] == "count" && len(args) == 2:
		count(ctx, args[1])
		return nil
	case args[0] == "linger" && len(args) == 4:
		return linger(ctx, args[1], args[2], args[3])
	case args[0] == "note" && len(args) == 3:
		return note(args[1], args[2])
	case args[0] == "echo":
		return echo(ctx)
	case args[0] == "dial" && len(args) == 2:
		return dial(ctx, args[1])
	case args[0] == "get" && len(args) == 2:
		return get(ctx, args[1])
	case args[0] == "impersonate" && len(args) == 2:
		return impersonate(ctx, args[1])
	case args[0] == "say" && len(args) == 2:
		fmt.Println(args[1])
		return nil
	case args[0] == "identity":
		fmt.Println("Effective uid:", os.Geteuid())
		return nil
	case args[0] == "hear":
		heard, err := ra.Hear(2 * time.Second)
		fmt.Println(heard)
		return err
	case args[0] == "ping" && len(args) == 2:
		return ping(args[1])
	case args[0] == "advertise" && len(args) == 4:
		for end := time.Now().Add(30 * time.Minute); ctx.Err() == nil && time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			// It fails until the link's address has passed duplicate detection.
			if err := ra.Send(args[1], args[2], ra.Disguise(args[3])); err != nil {
				log.Print(err)
			}
		}
		return nil
	}
	return fmt.Errorf("unknown arguments %q", args)
}

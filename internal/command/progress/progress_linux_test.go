package progress

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// onTerminal returns what a terminal is sent for a step that outlasts the first line.
func onTerminal(t *testing.T) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer screen.Close()
	fd := int(screen.Fd())
	number, errNumber := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	errSet := errors.Join(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}))
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_WRONLY|unix.O_NOCTTY, 0)
	if err := errors.Join(errNumber, errSet, err); err != nil {
		t.Fatal(err)
	}
	err = Run(terminal, "waiting", func(*Step) error {
		time.Sleep(1500 * time.Millisecond)
		return nil
	})
	if err := errors.Join(err, terminal.Close()); err != nil {
		t.Fatal(err)
	}
	shown, _ := io.ReadAll(screen) // it ends with EIO
	return string(shown)
}

func TestTerminalGetsEscapesUnlessItRefusesThem(t *testing.T) {
	for _, c := range []struct {
		noColor, term string
		escapes       bool
	}{{"", "xterm", true}, {"1", "xterm", false}, {"", "dumb", false}} {
		t.Setenv("NO_COLOR", c.noColor)
		t.Setenv("TERM", c.term)
		if shown := onTerminal(t); strings.Contains(shown, "\x1b") != c.escapes || !strings.Contains(shown, "waiting: done in") {
			t.Errorf("%+v: got %q", c, shown)
		}
	}
}

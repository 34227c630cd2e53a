package cli_test

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/spf13/cobra"

	"github.com/nodekiln/nodekiln/cli"
	"github.com/nodekiln/nodekiln/internal/command"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"nodekiln": func() { os.Exit(command.Main(cli.Root())) }})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits}})
}

// exits CODE PROGRAM ARGS... checks for one exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	if ended, ok := errors.AsType[*exec.ExitError](err); ok {
		code = ended.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func TestEveryCommandHasAnExampleWithItsOwnFlags(t *testing.T) {
	for queue := []*cobra.Command{cli.Root()}; len(queue) > 0; queue = queue[1:] {
		cmd := queue[0]
		queue = append(queue, cmd.Commands()...)
		if cmd.HasSubCommands() {
			continue
		}
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for _, flag := range regexp.MustCompile(` --([a-z0-9-]+)`).FindAllStringSubmatch(cmd.Example, -1) {
			if cmd.Flag(flag[1]) == nil {
				t.Errorf("the example of %s has the unknown flag%s", cmd.CommandPath(), flag[0])
			}
		}
	}
}

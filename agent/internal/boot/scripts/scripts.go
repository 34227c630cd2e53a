// Package scripts keeps a node out of service until the scripts of its user data have ended well.
package scripts

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/agent/internal/system/systemd"
	"github.com/nodekiln/nodekiln/internal/command/exit"
	"github.com/nodekiln/nodekiln/internal/node/stock"
	"github.com/nodekiln/nodekiln/internal/retry"
)

const (
	cloudDir   = "/var/lib/cloud/"
	statusFile = "/run/cloud-init/status.json"

	// HoldFile says which script failed. It outlasts a reboot, since cloud-init does not run that script again.
	HoldFile = journal.Dir + "/failed-script"
	// beganMark holds when the wait began in this boot, and endedMark says that it is over.
	beganMark = machine.Run + "/scripts-began"
	endedMark = machine.Run + "/scripts-ended"

	// patience is how long one try waits before the console hears of it.
	patience = time.Minute
	// hangsAfter is when a script that still runs counts as failed, unless it ends well in the same boot.
	hangsAfter = 15 * time.Minute
)

// stage is what cloud-init's status says of the stage that runs scripts.
type stage struct {
	Finished float64  `json:"finished"`
	Errors   []string `json:"errors"`
}

var errRunning = errors.New("cloud-init has not ended")

// Await returns at once on a machine with no scripts. Once the node has run, only those for each boot count.
func Await(ctx context.Context, m *machine.Machine, hasRun bool) error {
	if ended, _ := m.ReadFile(endedMark); ended == nil && !m.DryRun && hasScripts(m, hasRun) {
		if err := await(ctx, m.Quiet()); err != nil {
			return err
		}
	}
	failure, err := m.ReadFile(HoldFile)
	if failure != nil {
		return exit.Refuse("%s, so the node stays out of service; see /var/log/cloud-init-output.log, and then replace the machine, "+
			"or finish that work, remove %s and run `nodekiln-agent up`", failure, HoldFile)
	}
	return err
}

func await(ctx context.Context, m *machine.Machine) error {
	began, err := waitBegan(m)
	if err != nil {
		return err
	}
	var final stage
	err = retry.Until(ctx, m.Clock, retry.Every(200*time.Millisecond), patience, func() error {
		if final = readFinalStage(m); final.Finished == 0 {
			return errRunning
		}
		return nil
	})
	hung := m.Clock.Since(began) > hangsAfter
	if err != nil {
		script := cmp.Or(running(m), "the scripts of the user data")
		var errHold error
		if hung {
			errHold = m.WriteFile(HoldFile, []byte(script+" did not end"), 0o644)
		}
		return cmp.Or(ctx.Err(), errHold, fmt.Errorf("waiting for %s; one that needs the kubelet belongs in %s", script, AfterJoinDir))
	}
	if failed := failedScripts(final); failed != "" {
		err = m.WriteFile(HoldFile, []byte("a script of the user data failed: "+failed), 0o644)
	} else if hung {
		err = m.Remove(HoldFile)
	}
	if err != nil {
		return err
	}
	return m.WriteFile(endedMark, []byte("ended"), 0o600)
}

func waitBegan(m *machine.Machine) (began time.Time, err error) {
	if text, _ := m.ReadFile(beganMark); began.UnmarshalText(text) == nil {
		return began, nil
	}
	began = m.Clock.Now()
	return began, m.WriteFile(beganMark, []byte(began.Format(time.RFC3339)), 0o600)
}

func hasScripts(m *machine.Machine, hasRun bool) bool {
	if _, err := os.Stat(m.Path(statusFile)); err != nil {
		return false // cloud-init is off in this boot
	}
	dirs := []string{"scripts/per-boot"}
	if !hasRun {
		dirs = append(dirs, "scripts/per-once", "scripts/per-instance", "instance/scripts")
	}
	for _, dir := range dirs {
		entries, _ := os.ReadDir(m.Path(cloudDir + dir)) // there may be no such folder
		// cloud-init writes runcmd in a later stage, and it may hold only our own command.
		if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return !entry.IsDir() && entry.Name() != "runcmd" }) {
			return true
		}
	}
	return !hasRun && hasCommands(m)
}

func hasCommands(m *machine.Machine) bool {
	var config struct {
		Commands []json.RawMessage `json:"runcmd"`
	}
	text, err := m.ReadFile(cloudDir + "instance/cloud-config.txt")
	if err != nil || yaml.Unmarshal(text, &config) != nil {
		return true // waiting is the safe side
	}
	ours, _ := json.Marshal(stock.InstallCommand) // it holds only strings
	return slices.ContainsFunc(config.Commands, func(command json.RawMessage) bool { return !bytes.Equal(command, ours) })
}

func readFinalStage(m *machine.Machine) stage {
	var status struct {
		V1 struct {
			Final stage `json:"modules-final"`
		} `json:"v1"`
	}
	text, _ := m.ReadFile(statusFile) // a file that cannot be read says that nothing has ended
	_ = json.Unmarshal(text, &status)
	return status.V1.Final
}

// scriptsModule matches the error of a module that runs the user's scripts, in the spelling of any release.
var scriptsModule = regexp.MustCompile(`^\('scripts[-_](user|per[-_])`)

func failedScripts(final stage) string {
	return strings.Join(slices.DeleteFunc(final.Errors, func(text string) bool { return !scriptsModule.MatchString(text) }), ", ")
}

// running returns the path of a script that runs now, if any does.
func running(m *machine.Machine) string {
	lines, _ := filepath.Glob(m.Path("/proc/[0-9]*/cmdline")) // the pattern is constant
	for _, file := range lines {
		line, _ := os.ReadFile(file) // it has just ended
		for word := range strings.SplitSeq(string(line), "\x00") {
			if strings.HasPrefix(word, cloudDir) && strings.Contains(word, "/scripts/") {
				return word
			}
		}
	}
	return ""
}

// AfterJoinDir holds the user's scripts that need a running node.
const AfterJoinDir = "/etc/nodekiln/after-join.d"

// StartAfterJoin does not wait for them. Their unit runs them until they have once ended well.
func StartAfterJoin(ctx context.Context, m *machine.Machine) error {
	if entries, _ := os.ReadDir(m.Path(AfterJoinDir)); len(entries) == 0 {
		return nil
	}
	return m.DoQuietly(func() error { return m.Systemd.Queue(ctx, systemd.Start, "nodekiln-after-join.service") })
}

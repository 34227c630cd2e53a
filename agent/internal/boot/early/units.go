package early

import (
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

var (
	namesCloudInit = regexp.MustCompile(`(?m)^[^#;\n]*\bcloud-(init[a-z-]*|config|final)\.(service|target)`)
	// followsHeldStage leaves out the later stages, since what is ordered after those keeps its place.
	followsHeldStage = regexp.MustCompile(`(?m)^\s*After\s*=(.*\\\n)*.*\bcloud-init[a-z-]*\.service`)
	cloudInitsOwn    = regexp.MustCompile(`^cloud-(init[a-z-]*|config|final)\.[a-z]+$`)
)

// unitThatCountsOnCloudInit returns the file of a unit or a drop-in, or "" if there is none.
func unitThatCountsOnCloudInit(m *machine.Machine) string {
	return cmp.Or(
		findUnit(m.Path("/etc/systemd/system"), namesCloudInit, isOurs),
		findUnit(m.Path("/usr/local/lib/systemd/system"), followsHeldStage, isOurs),
		findUnit(m.Path("/usr/lib/systemd/system"), followsHeldStage, cloudInitsOwn.MatchString),
	)
}

func isOurs(name string) bool { return strings.Contains(name, "nodekiln") }

func findUnit(dir string, pattern *regexp.Regexp, isSkipped func(name string) bool) (found string) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || isSkipped(entry.Name()) {
			return nil //nolint:nilerr // systemd cannot read it either
		}
		// Few of the hundreds of units have the word, and the patterns are slow to find that out.
		if text, _ := os.ReadFile(name); bytes.Contains(text, []byte("cloud-")) && pattern.Match(text) {
			found = name
			return fs.SkipAll
		}
		return nil
	})
	return found
}

package early

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

// seedDir is where the seed is mounted. Only this unit sees that mount, which ends with it.
const seedDir = machine.Run + "/seed"

var (
	seedLabel  = regexp.MustCompile(`(?m)^LABEL(_FATBOOT)?=(cidata|CIDATA)$`)
	seedDevice = regexp.MustCompile(`(?ms)^DEVNAME=(/dev/\S+)$.*^TYPE=(vfat|iso9660)$`)
)

// readSeed reads the disk of the datasource NoCloud.
func readSeed(ctx context.Context, m *machine.Machine, _ settings) (instance, error) {
	files, err := seedFiles(ctx, m)
	if err != nil {
		return instance{}, err
	}
	var about struct {
		ID       string          `json:"instance-id"`
		Hostname string          `json:"local-hostname"`
		Keys     json.RawMessage `json:"public-keys"`
	}
	if yaml.UnmarshalStrict(files["meta-data"], &about) != nil || len(bytes.TrimSpace(files["vendor-data"])) > 0 {
		return instance{}, errors.New("the seed holds vendor data, or more meta-data than an id, a name and keys")
	}
	found := instance{id: about.ID, hostname: about.Hostname, userData: files["user-data"]}
	found.netplan, found.oddNetwork = netplanOf(files["network-config"])
	return found, nil
}

func seedFiles(ctx context.Context, m *machine.Machine) (map[string][]byte, error) {
	// udev has not named the disks yet.
	disks, err := m.Programs.Output(ctx, "blkid", "--cache-file", "/dev/null", "--output", "export")
	if err != nil {
		return nil, fmt.Errorf("looking for the seed: %w", err)
	}
	var seeds [][]string
	for disk := range strings.SplitSeq(disks, "\n\n") {
		if found := seedDevice.FindStringSubmatch(disk); found != nil && seedLabel.MatchString(disk) {
			seeds = append(seeds, found)
		}
	}
	if len(seeds) != 1 {
		return nil, fmt.Errorf("the machine has %d seeds", len(seeds))
	}
	if err := os.MkdirAll(m.Path(seedDir), 0o700); err != nil {
		return nil, err
	}
	if _, err := m.Programs.Output(ctx, "mount", "--read-only", "--types", seeds[0][2], seeds[0][1], m.Path(seedDir)); err != nil {
		return nil, fmt.Errorf("mounting the seed: %w", err)
	}
	files := map[string][]byte{}
	for _, name := range []string{"meta-data", "user-data", "vendor-data", "network-config"} {
		content, errRead := m.ReadFile(seedDir + "/" + name)
		files[name], err = content, errors.Join(err, errRead)
	}
	return files, err
}

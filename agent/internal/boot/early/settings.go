package early

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
)

const (
	cloudDir = "/var/lib/cloud"
	// detectedFile names the datasource that cloud-init has found while systemd started.
	detectedFile = "/run/cloud-init/cloud.cfg"
)

// settings are what the agent takes from cloud-init's own.
type settings struct {
	datasource string
	// metadataURL is empty for the cloud's usual one.
	metadataURL string
}

// cloudConfig has the keys that the distros and the recipe set. Any other may ask for something that a pod needs.
type cloudConfig struct {
	Datasources []string `json:"datasource_list"`
	Datasource  struct {
		EC2 struct {
			URLs []string `json:"metadata_urls"`
		} `json:"Ec2"`
	} `json:"datasource"`
	EarlyModules     []json.RawMessage `json:"cloud_init_modules"`
	PreserveHostname bool              `json:"preserve_hostname"`
	System           json.RawMessage   `json:"system_info"`
	Updates          struct {
		Network struct {
			When []string `json:"when"`
		} `json:"network"`
	} `json:"updates"`

	// These concern only logins, logs, apt, the later stages, and mounts that nothing here asks for.
	Users         json.RawMessage `json:"users"`
	DisableRoot   json.RawMessage `json:"disable_root"`
	KeyTypes      json.RawMessage `json:"ssh_genkeytypes"`
	Log           json.RawMessage `json:"_log"`
	Logs          json.RawMessage `json:"log_cfgs"`
	LogOwner      json.RawMessage `json:"syslog_fix_perms"`
	Output        json.RawMessage `json:"output"`
	Apt           json.RawMessage `json:"apt"`
	KeepsSources  json.RawMessage `json:"apt_preserve_sources_list"`
	MountDefaults json.RawMessage `json:"mount_default_fields"`
	Locale        json.RawMessage `json:"locale"`
	ConfigModules json.RawMessage `json:"cloud_config_modules"`
	FinalModules  json.RawMessage `json:"cloud_final_modules"`
}

// steering matches the words by which the kernel's arguments, or a serial number, give cloud-init orders.
var steering = regexp.MustCompile(`(^|\s)(ds=|ci\.|cc:|ip6?=|url=|network-config=|cloud-(init|config-url)=)`)

// readSettings returns an error if anything on the machine asks cloud-init for more than the agent does in its place.
func readSettings(m *machine.Machine) (settings, error) {
	if !exists(m, "/run/cloud-init/enabled") || exists(m, "/etc/cloud/cloud-init.disabled") {
		return settings{}, errors.New("it is off in this boot")
	}
	for _, name := range []string{"/proc/cmdline", "/sys/class/dmi/id/product_serial"} {
		if text, _ := m.ReadFile(name); steering.Match(text) {
			return settings{}, fmt.Errorf("%s speaks to it", name)
		}
	}
	for _, pattern := range []string{cloudDir + "/seed/*", cloudDir + "/scripts/*/*"} {
		if found, _ := filepath.Glob(m.Path(pattern)); found != nil { // the patterns are constant
			return settings{}, fmt.Errorf("the machine has %s", found[0])
		}
	}
	if unit := unitThatCountsOnCloudInit(m); unit != "" {
		return settings{}, fmt.Errorf("%s may count on it", unit)
	}
	config, err := readCloudConfig(m)
	if err != nil {
		return settings{}, err
	}
	s := settings{datasource: strings.Join(slices.DeleteFunc(config.Datasources, func(name string) bool { return name == "None" }), " or ")}
	if urls := config.Datasource.EC2.URLs; len(urls) > 0 {
		s.metadataURL = urls[0]
	}
	return s, config.check()
}

// readCloudConfig lets a later file win, as cloud-init does.
func readCloudConfig(m *machine.Machine) (config cloudConfig, err error) {
	more, _ := filepath.Glob(m.Path("/etc/cloud/cloud.cfg.d/*.cfg")) // the pattern is constant
	var system struct {
		Network struct{ Renderers []string }
		Paths   struct {
			CloudDir string `json:"cloud_dir"`
		}
	}
	for _, name := range slices.Concat([]string{m.Path("/etc/cloud/cloud.cfg")}, more, []string{m.Path(detectedFile)}) {
		text, err := os.ReadFile(name)
		if err != nil {
			return config, err
		}
		if bytes.HasPrefix(text, []byte("## template")) || yaml.UnmarshalStrict(text, &config) != nil ||
			config.System != nil && json.Unmarshal(config.System, &system) != nil {
			return config, fmt.Errorf("%s asks it for more", name)
		}
	}
	if !slices.Equal(system.Network.Renderers, []string{"netplan"}) ||
		!slices.Contains([]string{"", cloudDir, cloudDir + "/"}, system.Paths.CloudDir) {
		return config, errors.New("its system_info is not the recipe's")
	}
	return config, nil
}

func (c cloudConfig) check() error {
	if c.PreserveHostname || !slices.Equal(c.Updates.Network.When, []string{"boot-new-instance"}) {
		return errors.New("its preserve_hostname or its updates are not the recipe's")
	}
	for _, module := range []string{"write_files", "growpart", "resizefs", "set_hostname"} {
		isIt := func(entry json.RawMessage) bool { return strings.ReplaceAll(string(entry), "-", "_") == `"`+module+`"` }
		if !slices.ContainsFunc(c.EarlyModules, isIt) {
			return fmt.Errorf("its cloud_init_modules lack %s", module)
		}
	}
	return nil
}

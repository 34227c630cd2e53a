package userdata

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coreos/ignition/v2/config/v3_4"
	"github.com/coreos/ignition/v2/config/v3_4/types"
	"github.com/vincent-petithory/dataurl"
)

func readIgnition(t *testing.T, o Options) types.Config {
	t.Helper()
	if o.Stock == nil {
		o.Format = Ignition
	}
	text := render(t, o).Text
	config, notes, err := v3_4.Parse(text)
	if err != nil || len(notes.Entries) > 0 || strings.Contains(string(text), "{}") {
		t.Fatalf("%v %s:\n%s", err, notes, text)
	}
	return config
}

func contentOf(t *testing.T, f types.File) string {
	t.Helper()
	url, err := dataurl.DecodeString(*f.Contents.Source)
	if err != nil {
		t.Fatal(err)
	}
	if f.Contents.Compression != nil {
		return unzipped(t, url.Data)
	}
	return string(url.Data)
}

func ignitionWith(version, fields string) string {
	return fmt.Sprintf(`{"ignition": {"version": %q}, %s}`, version, fields)
}

func TestEverySpecOfThreeMergesWithOurs(t *testing.T) {
	for _, version := range []string{"3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0"} {
		theirs := ignitionWith(version, `"storage": {"files": [{"path": "/etc/nodekiln/mine", "mode": 0}]},
			"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": ["theirs", "`+ed25519Key+`"]}]}`)
		config := readIgnition(t, Options{Merge: save(t, theirs), KeyFiles: []string{save(t, ed25519Key)}})
		got := fmt.Sprintf("%s %o", config.Storage.Directories[0].Path, *config.Storage.Directories[0].Mode)
		for _, f := range config.Storage.Files {
			got += fmt.Sprintf(", %s %o", f.Path, *f.Mode)
		}
		for _, u := range config.Passwd.Users {
			got += fmt.Sprintf(", %s %s", u.Name, u.SSHAuthorizedKeys)
		}
		if got != "/etc/nodekiln 700, /etc/nodekiln/node.yaml 600, /etc/nodekiln/mine 0, core ["+ed25519Key+" theirs]" {
			t.Errorf("%s: %s", version, got)
		}
	}
}

func TestAFieldThatIgnitionDropsGetsAWarning(t *testing.T) {
	got := render(t, Options{Format: Ignition, Merge: save(t, ignitionWith("3.0.0", `"kernelArguments": {}`))}).Warnings
	if len(got) != 1 || !strings.Contains(got[0], "kernelArguments") {
		t.Errorf("%q", got)
	}
}

func TestWhatIgnitionWouldLoseIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"ignition": {"version": "3.5.0"}}`: "none newer than 3.4.0",
		`{"ignition": {"version": "2.3.0"}}`: "ign-converter",
		`{}`:                                 "ignition.version",
		`{"ignition": `:                      "not a valid Ignition config",
		"variant: flatcar\nversion: 1.1.0\n": "is Butane YAML",
		"#cloud-config\n":                    "--format cloud-init",
		multipartSample:                      "--format cloud-init",
		`{"ignition": {"version": "3.1.0", "config": {"replace": {"source": "https://files.example/a"}}}}`: "would drop",
	} {
		refused(t, Options{Format: Ignition, Merge: save(t, text)}, want)
	}
	for fields, want := range map[string]string{
		`"storage": {"files": [{"path": "relative"}]}`:                                     "not absolute",
		`"storage": {"files": [{"path": "/etc/nodekiln/node.yaml"}]}`:                      "writes /etc/nodekiln/node.yaml",
		`"storage": {"directories": [{"path": "/etc/nodekiln"}]}`:                          "writes /etc/nodekiln,",
		`"storage": {"directories": [{"path": "/etc/nodekiln/stock.json/a"}]}`:             "writes /etc/nodekiln/stock.json/a",
		`"storage": {"links": [{"path": "/opt", "target": "/var/opt"}]}`:                   "writes /opt,",
		`"storage": {"files": [{"path": "/etc/a"}]}`:                                       "writes /etc/a,",
		`"storage": {"files": [{"path": "/etc/systemd/system/nodekiln-install.service"}]}`: "writes /etc/systemd",
		`"systemd": {"units": [{"name": "nodekiln-install.service", "mask": true}]}`:       "drop-in",
		`"passwd": {"users": [{"name": "core", "shouldExist": false}]}`:                    "removes the user core",
	} {
		refused(t, Options{Stock: newStock(Ignition),
			Merge: save(t, ignitionWith("3.4.0", fields)), KeyFiles: []string{save(t, ed25519Key)}},
			want)
	}
}

func TestStockIgnitionFetchesAndVerifiesTheAgent(t *testing.T) {
	s := newStock(Ignition)
	dropIn := ignitionWith("3.4.0",
		`"systemd": {"units": [{"name": "nodekiln-install.service", "dropins": [{"name": "a.conf", "contents": ""}]}]}`)
	config := readIgnition(t, Options{Stock: s, Merge: save(t, dropIn)})
	plan, agent, unit := config.Storage.Files[1], config.Storage.Files[2], config.Systemd.Units[0]
	if plan.Path != "/etc/nodekiln/stock.json" || *plan.Mode != 0o600 || contentOf(t, plan) != string(s.Plan) {
		t.Errorf("%+v", plan)
	}
	got := fmt.Sprintf("%s %o %s %s", agent.Path, *agent.Mode, *agent.Contents.Source, *agent.Contents.Verification.Hash)
	for _, link := range config.Storage.Links {
		got += fmt.Sprintf(", %s %s %t", link.Path, *link.Target, *link.Overwrite)
	}
	if got != `/opt/nodekiln/bootstrap-agent 755 https://files.example/a%20b?c=%2F&d=$HOME'"\ sha256-`+s.AgentSHA256+
		", /etc/a /opt/a true, /etc/b /dev/null true" {
		t.Error(got)
	}
	if !*unit.Enabled || len(unit.Dropins) != 1 ||
		!strings.Contains(*unit.Contents, "\nExecStart=/opt/nodekiln/bootstrap-agent install\n") {
		t.Errorf("%+v", unit)
	}
}

func TestIgnitionUnit(t *testing.T) {
	text, err := IgnitionUnit("a.service", "[Unit]\n")
	if string(text) != `{"ignition":{"version":"3.4.0"},"systemd":{"units":[{"contents":"[Unit]\n","enabled":true,"name":"a.service"}]}}`+
		"\n" {
		t.Errorf("%v: %s", err, text)
	}
	if _, err := IgnitionUnit("a", "[Unit]\n"); err == nil {
		t.Error("a unit with no type passed")
	}
}

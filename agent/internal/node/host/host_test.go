package host

import (
	"errors"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/system/confdir"
	"github.com/nodekiln/nodekiln/agent/internal/system/journal"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/command/exit"
)

type files map[string]string

func (f files) machine(t *testing.T) *machine.Machine {
	t.Helper()
	m := &machine.Machine{Root: t.TempDir()}
	for name, content := range f {
		if err := m.WriteFile(name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func TestResolverIsChosenByContent(t *testing.T) {
	const etc, upstream = "/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"
	const stub, plain = "nameserver 127.0.0.53\n", "# nameserver 127.0.0.1\nnameserver 192.0.2.1\n"
	for name, c := range map[string]struct {
		files files
		want  string
	}{
		"plain file":        {files{etc: plain, upstream: plain}, etc},
		"stub":              {files{etc: stub, upstream: plain}, upstream},
		"dangling link":     {files{upstream: plain}, upstream},
		"no lease yet":      {files{etc: stub, upstream: "# No DNS servers known.\n"}, upstream},
		"no resolver":       {files{}, "/dev/null"},
		"only the loopback": {files{etc: plain + "nameserver ::1\n"}, ""},
	} {
		got, err := Resolver(c.files.machine(t))
		if got != c.want || (c.want == "") != (exit.Code(err) == exit.BadInput) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestName(t *testing.T) {
	const hostname = "/proc/sys/kernel/hostname"
	for _, c := range []struct {
		files   files
		config  api.NodeConfig
		journal journal.Journal
		want    string
	}{
		{files: files{hostname: "Web-1\n"}, want: "web-1"},
		{files: files{hostname: "web-1\n"}, config: api.NodeConfig{Name: "chosen"}, want: "chosen"},
		{
			files:   files{hostname: "renamed\n"},
			journal: journal.Journal{Member: &journal.Member{Name: "web-1"}, Instance: &journal.Instance{Name: "i-1"}}, want: "web-1",
		},
		{files: files{hostname: "localhost\n"}, want: "cannot name a node"},
		{files: files{hostname: "a_b\n"}, want: "cannot name a node"},
		{files: files{hostname: "a\n"}, journal: journal.Journal{Instance: &journal.Instance{Name: "i-1"}}, want: "i-1"},
	} {
		got, err := Name(c.files.machine(t), &c.config, &c.journal)
		if got != c.want && (exit.Code(err) != exit.BadInput || !strings.Contains(c.want, " ") || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("want %q, got %q, %v", c.want, got, err)
		}
	}
}

func TestHostsGainsOneLine(t *testing.T) {
	for before, after := range map[string]string{
		"127.0.0.1 localhost":           "127.0.0.1 localhost\n127.0.1.1 web # nodekiln\n",
		"192.0.2.1 web-2 # web\n":       "192.0.2.1 web-2 # web\n127.0.1.1 web # nodekiln\n",
		"127.0.1.1 old # nodekiln\n":    "127.0.1.1 web # nodekiln\n",
		"192.0.2.7\tweb.example\tWEB\n": "192.0.2.7\tweb.example\tWEB\n",
	} {
		m := files{"/etc/hosts": before}.machine(t)
		err := listInHosts(m, "web")
		if got, _ := m.ReadFile("/etc/hosts"); err != nil || string(got) != after {
			t.Errorf("got %q, want %q: %v", got, after, err)
		}
	}
}

func TestNewKubeletIsRefusedOnCgroupV1(t *testing.T) {
	v1, v2 := files{}.machine(t), files{"/sys/fs/cgroup/cgroup.controllers": "cpu"}.machine(t)
	if err := CheckCgroups(v1, "1.35.0", nil); exit.Code(err) != exit.BadInput ||
		!strings.Contains(err.Error(), "unified_cgroup_hierarchy=1") {
		t.Errorf("got %v", err)
	}
	err := errors.Join(CheckCgroups(v2, "1.35.0", nil), CheckCgroups(v1, "1.34.3", nil),
		CheckCgroups(v1, "1.35.0", api.KubeletSettings{"failCgroupV1": []byte("false")}))
	if err != nil {
		t.Error(err)
	}
}

func TestOnlyASysctlFileThatWinsIsNamed(t *testing.T) {
	for want, theirs := range map[string]files{
		"": {"/usr/lib/sysctl.d/99-zzz.conf": "net.ipv4.ip_forward=0", "/etc/sysctl.d/99-zzz.conf": "# masked\n;net.ipv4.ip_forward=0",
			"/etc/sysctl.d/10-a.conf": "net.ipv4.ip_forward=0\nnet.ipv4.conf.all.forwarding=0",
			"/etc/sysctl.d/zz.off":    "net.ipv4.ip_forward=0"},
		"/etc/sysctl.conf sets net.ipv4.ip_forward to 0":                 {"/etc/sysctl.conf": " -net/ipv4/ip_forward\t= 0\r\n"},
		"/run/sysctl.d/10-a.conf sets net.ipv6.conf.all.forwarding to 0": {"/run/sysctl.d/10-a.conf": "net.ipv6.conf.*.forwarding = 0"},
	} {
		theirs[sysctlFile] = "net.ipv4.ip_forward = 1"
		if got := strings.Join(SysctlOverrides(theirs.machine(t), true), "; "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzHostFiles(f *testing.F) {
	f.Add("-net.ipv4.conf.a/1.x = 1\nnameserver ::1%a\n=\n- =")
	f.Fuzz(func(t *testing.T, text string) {
		if found, lines := len(confdir.ParseSysctls(text))+len(Nameservers(text)), strings.Count(text, "\n")+1; found > 2*lines {
			t.Errorf("%d lines gave %d settings", lines, found)
		}
	})
}

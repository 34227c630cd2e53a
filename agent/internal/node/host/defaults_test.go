package host

import (
	"strings"
	"testing"
)

func TestTheUsersOwnSettingWinsOverOurDropIn(t *testing.T) {
	const (
		lookups = "# LLMNR=x\n[Resolve]\nLLMNR=no\nMulticastDNS=no\n"
		logins  = "PasswordAuthentication no\nKbdInteractiveAuthentication no\n"
	)
	resolved, sshd := safeDefaults[0], safeDefaults[1]
	for _, c := range []struct {
		safeDefault
		ours, theirs, gone string
	}{
		{resolved, lookups, "[Resolve]\n#LLMNR=yes\n; MulticastDNS=yes\n", ""},
		{resolved, lookups, "[Resolve]\r\n LLMNR = resolve\r\nMulticastDNS=no\r\n", "LLMNR=no\n"},
		{sshd, logins, "KbdInteractiveAuthentication no\nMatch User backup\n  PasswordAuthentication yes\n", ""},
		{sshd, logins, "passwordauthentication\tyes\n", "PasswordAuthentication no\n"},
		{sshd, "", "PasswordAuthentication yes\n", ""},
	} {
		m := files{c.dropIn: c.ours, c.main: c.theirs}.machine(t)
		changed, err := c.dropOverridden(m)
		if got, _ := m.ReadFile(c.dropIn); err != nil || changed != (c.gone != "") ||
			string(got) != strings.Replace(c.ours, c.gone, "", 1) {
			t.Errorf("beside %q, ours is %q: %v", c.theirs, got, err)
		}
	}
}

func TestOnlyNICsThatCameLaterAreLeftToTheCNI(t *testing.T) {
	m := files{
		"/sys/class/net/ens5/device/uevent": "", "/sys/class/net/ens5/address": "02:00:00:00:00:05\n",
		"/sys/class/net/ens6/device/uevent": "", "/sys/class/net/ens6/address": "02:00:00:00:00:06\n",
		"/sys/class/net/br0/address": "02:00:00:00:00:05\n",
	}.machine(t)
	if got := strings.Join(NICs(m), " "); got != "02:00:00:00:00:05 02:00:00:00:00:06" {
		t.Errorf("the NICs are %s", got)
	}
	if got := string(eniSettings(m, []string{"02:00:00:00:00:05"})); !strings.Contains(got, "\nName=!ens5\n") {
		t.Errorf("got:\n%s", got)
	}
	// A disk that has moved to another machine must not lose its only NIC.
	if got := eniSettings(m, []string{"02:00:00:00:00:99"}); got != nil {
		t.Errorf("with none of its own NICs, got:\n%s", got)
	}
}

package update

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/agent/internal/apply"
	"github.com/nodekiln/nodekiln/agent/internal/fakenode"
	"github.com/nodekiln/nodekiln/agent/internal/node/packages"
	"github.com/nodekiln/nodekiln/agent/internal/system/machine"
	"github.com/nodekiln/nodekiln/api"
)

const (
	libraryFile = "/usr/lib/libtls.so.3"
	firstSystem = "grub-efi=1 libc=1 libtls=1 linux-image-6.12.0=1 linux-image-amd64=1 tool=1"
)

func library(version, control string) fakenode.Deb {
	return fakenode.Deb{Name: "libtls", Version: version, Control: control, Files: map[string]string{
		libraryFile: "\x7fELF " + version, "/etc/tls.conf": "as of " + version, "/usr/share/tls/policy": "as of " + version,
	}}
}

func libc(version string) fakenode.Deb {
	return fakenode.Deb{Name: "libc", Version: version, Files: map[string]string{"/usr/lib/libc.so.6": version}}
}

func kernelOf(release, version string) []fakenode.Deb {
	return []fakenode.Deb{
		{Name: "linux-image-" + release, Version: version, Files: map[string]string{"/boot/vmlinuz-" + release: release}},
		{Name: "linux-image-amd64", Version: version, Control: "Depends: linux-image-" + release + "\n"},
	}
}

func newSystem(t *testing.T) *rig {
	t.Helper()
	r := newRig(t)
	r.Install(map[string][]string{"ssh.service": {libraryFile}, "dbus.service": {"/usr/lib/libc.so.6"}}, append(kernelOf("6.12.0", "1"),
		library("1", ""), libc("1"), fakenode.Deb{Name: "grub-efi", Version: "1"},
		fakenode.Deb{Name: "tool", Version: "1", Control: "Depends: libtls (<< 9)\n"})...)
	return r
}

// packageOrder has an id of its own for each pin.
func (r *rig) packageOrder(action api.Action, pin *api.PackagePin) *api.Order {
	o := r.order(action)
	o.ID, o.Packages = fmt.Sprint(pin), pin
	return o
}

func (r *rig) switchTo(debs ...fakenode.Deb) *api.PackagePin {
	r.t.Helper()
	pin := r.System.Offer(nil, debs...)
	r.Must(r.carryOut(r.packageOrder(api.ActionSwitch, pin)))
	return pin
}

// has checks the packages, with each of changes as OLD>NEW in the first ones.
func (r *rig) has(changes ...string) {
	r.t.Helper()
	want := firstSystem
	for _, change := range changes {
		old, next, _ := strings.Cut(change, ">")
		want = strings.Replace(want, old, next, 1)
	}
	if got := r.System.Versions(); got != want {
		r.t.Fatalf("it has\n%s\nand not\n%s\nin %+v", got, want, r.updater.State())
	}
}

func (r *rig) packageStatus() api.PackageStatus {
	status, err := new(packages.Watcher).Status(r.Machine(), "")
	r.Must(err)
	return status
}

func TestALibraryRestartsWhatRunsItAndKeepsWhatWasEdited(t *testing.T) {
	r := newSystem(t)
	r.Write("/etc/tls.conf", "mine")
	r.Write("/usr/share/tls/policy", "mine")
	pin := r.System.Offer([]string{"asked"}, library("2", "Depends: needed\n"), fakenode.Deb{Name: "grub-efi", Version: "2"},
		fakenode.Deb{Name: "needed", Version: "1"}, fakenode.Deb{Name: "asked", Version: "1"}, fakenode.Deb{Name: "other", Version: "1"})
	r.Must(r.carryOut(r.packageOrder(api.ActionStage, pin)))
	r.has()
	if state := r.updater.State(); state.Cost != api.CostRestart || r.System.Downloads != 3 {
		t.Fatalf("after %d downloads it says %+v", r.System.Downloads, state)
	}

	r.System.ArchiveIsDown = true
	r.Must(r.carryOut(r.packageOrder(api.ActionSwitch, pin)))
	r.expect(api.OrderDone, "", "2.3.6")
	r.has("grub>asked=1 grub", "libtls=1>libtls=2", "tool>needed=1 tool")
	calls, status := r.TakeCalls(), r.packageStatus()
	if !strings.Contains(calls, "restart ssh.service") || strings.Contains(calls, "restart dbus") || !r.pod.Runs() {
		t.Errorf("it did:\n%s", calls)
	}
	if status.Pin != pin.SHA256 || status.Behind != 0 || status.Stale != nil || !status.BootLoaderBehind || !status.KernelUnpinned {
		t.Errorf("it reports %+v", status)
	}

	// With no pin it goes back to its own, even after a rest. What was edited outlasts a second patch too.
	r.Must(r.carryOut(nil), r.carryOut(r.packageOrder(api.ActionSwitch, nil)))
	r.has()
	r.System.ArchiveIsDown = false
	r.switchTo(library("3", ""))
	r.has("libtls=1>libtls=3")
	if got := r.Read("/etc/tls.conf") + r.Read("/usr/share/tls/policy"); got != "minemine" {
		t.Errorf("the edited files hold %q", got)
	}
}

func TestAPinGoesBelowWhatANodeHasOfItsOwnOnlyIfAllowed(t *testing.T) {
	r := newSystem(t)
	r.switchTo(library("3", ""))
	r.switchTo(library("2", ""))
	r.has("libtls=1>libtls=2")
	r.System.Dpkg(library("5", ""))
	pin := r.switchTo(library("4", ""))
	r.has("libtls=1>libtls=5")
	if status := r.packageStatus(); status.Ahead != 1 || fmt.Sprint(status.Stale, status.StaleUnits) != "[libtls] [ssh.service]" {
		t.Errorf("it reports %+v", status)
	}
	o := r.packageOrder(api.ActionSwitch, pin)
	o.ID, o.AllowDowngrade = "down", true
	r.Must(r.carryOut(o))
	r.has("libtls=1>libtls=4")
	r.System.Dpkg(library("1", ""))
	if status := r.packageStatus(); status.Behind != 1 {
		t.Errorf("it reports %+v", status)
	}
}

func TestPackagesThatCannotGoInFailWhileStaging(t *testing.T) {
	offer := func(debs ...fakenode.Deb) func(*rig) *api.PackagePin {
		return func(r *rig) *api.PackagePin { return r.System.Offer(nil, debs...) }
	}
	for want, prepare := range map[string]func(*rig) *api.PackagePin{
		"would remove tool":                    offer(library("9", "")),
		"apt cannot install them":              offer(library("2", "Depends: nowhere\n")),
		"free some or grow the disk":           offer(library("2", "Installed-Size: 999999999999\n")),
		"would overwrite the kernel that runs": offer(kernelOf("6.12.0", "2")...),
		"is not the file that libtls brought": func(r *rig) *api.PackagePin {
			r.Write(libraryFile, "\x7fELF of my own")
			return offer(library("2", ""))(r)
		},
		"is not the digest of the spec": func(r *rig) *api.PackagePin {
			pin := offer(library("2", ""))(r)
			r.Cluster.Sets[pin.SHA256].Spec.Packages[0].Version = "3"
			return pin
		},
		"distrust that archive": func(r *rig) *api.PackagePin {
			pin := offer(library("2", ""))(r)
			offer(library("2", "Section: other\n"))(r)
			return pin
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newSystem(t)
			r.Must(r.carryOut(r.packageOrder(api.ActionStage, prepare(r))))
			r.expect(api.OrderFailed, want, "2.3.6")
			r.has()
		})
	}
}

func failing() fakenode.Deb {
	d := library("2", "Depends: needed\n")
	d.Files["/DEBIAN/postinst"] = "#!/bin/sh\nexit 1\n"
	return d
}

func TestAKillAtAnyStepEndsOnThePackagesThatWork(t *testing.T) {
	for phase, next := range map[api.OrderPhase]fakenode.Deb{api.OrderDone: library("2", "Depends: needed\n"),
		api.OrderRolledBack: failing()} {
		// Every fifth call, since each try runs dpkg a dozen times.
		for calls, killed := 10, true; killed; calls += 5 {
			t.Run(fmt.Sprint(phase, " after ", calls, " calls"), func(t *testing.T) {
				r := newSystem(t)
				o := r.packageOrder(api.ActionSwitch, r.System.Offer(nil, next, fakenode.Deb{Name: "needed", Version: "1"}))
				killed = r.RunKilled(calls, func(m *machine.Machine) {
					u := r.newUpdater(m)
					u.SetOrder(o)
					_ = u.step(context.Background())
				})
				r.restartDaemon()
				if r.updater.State().Phase.InSwitch() {
					r.Cluster.IsDown, r.System.ArchiveIsDown = phase == api.OrderRolledBack, true
				}
				r.Must(r.carryOut(o))
				r.expect(phase, "", "2.3.6")
				if phase == api.OrderDone {
					r.has("libtls=1>libtls=2", "tool>needed=1 tool")
				} else {
					r.has()
				}
				if status := r.packageStatus(); status.Stale != nil || (status.Pin != "") != (phase == api.OrderDone) || !r.pod.Runs() {
					t.Errorf("it reports %+v, after:\n%s", status, r.TakeCalls())
				}
			})
		}
	}
}

// untilReboot gives the updater a turn, and boots the machine as soon as it asks for that. It returns the kernel that then runs.
func (r *rig) untilReboot(o *api.Order) string {
	r.t.Helper()
	ctx, stop := context.WithCancel(r.t.Context())
	defer stop()
	r.OnReboot = stop
	r.updater.SetOrder(o)
	if err := r.updater.step(ctx); ctx.Err() == nil {
		r.t.Fatalf("it did not reboot, but ended with %v in %+v", err, r.updater.State())
	}
	release := r.System.Boot()
	r.restartDaemon()
	return release
}

func (r *rig) drainedOrder(debs ...fakenode.Deb) *api.Order {
	o := r.packageOrder(api.ActionSwitch, r.System.Offer(nil, debs...))
	o.Drained = true
	return o
}

func TestWhatCannotBeRestartedTakesADrainAndAReboot(t *testing.T) {
	r := newSystem(t)
	r.switchTo(libc("2"))
	r.expect(api.OrderFailed, "dbus.service cannot be restarted safely, and the node was not drained", "2.3.6")
	o := r.drainedOrder(libc("3"))
	r.untilReboot(o)
	r.Must(r.carryOut(o))
	r.expect(api.OrderDone, "", "2.3.6")
	r.has("libc=1>libc=3")
}

func TestAKernelBecomesTheDefaultOnlyAfterItsProbe(t *testing.T) {
	r := newSystem(t)
	for i, release := range []string{"6.12.1", "6.12.2"} {
		o := r.drainedOrder(kernelOf(release, fmt.Sprint(i+2))...)
		if got := r.untilReboot(o); got != release || strings.Contains(r.Read("/boot/grub/grub.cfg"), `default="0"`) {
			t.Fatalf("it runs %s, with the menu\n%s", got, r.Read("/boot/grub/grub.cfg"))
		}
		r.Must(r.carryOut(o))
		r.expect(api.OrderDone, "", "2.3.6")
	}
	r.has("6.12.0=1>6.12.1=2 linux-image-6.12.2=3", "amd64=1>amd64=3")
	if got, status := r.System.Boot(), r.packageStatus(); got != "6.12.2" || status.Behind != 0 || status.KernelUnpinned {
		t.Fatalf("it boots %s, and reports %+v", got, status)
	}

	// Without the pin it goes back by one, and stays there.
	r.restartDaemon()
	r.System.ArchiveIsDown = true
	o := r.packageOrder(api.ActionSwitch, nil)
	o.Drained = true
	r.Must(r.updater.withPlan(func(p *apply.Plan) error { return p.Run(t.Context(), false) }))
	tried := r.untilReboot(o)
	r.Must(r.carryOut(o))
	if got := r.System.Boot(); tried != "6.12.1" || got != tried {
		t.Errorf("it tried %s, and boots %s", tried, got)
	}
}

func TestABadKernelLeavesTheOldOne(t *testing.T) {
	for want, fail := range map[string]func(*rig, *api.Order){
		"DKMS has not built driver for 6.12.1": func(r *rig, _ *api.Order) { r.System.Unbuilt = "6.12.1" },
		"did not bring a healthy node, and 6.12.0 is back": func(r *rig, o *api.Order) {
			r.System.Panics = "6.12.1"
			r.untilReboot(o)
		},
		"cuts the node off": func(r *rig, o *api.Order) {
			r.untilReboot(o)
			r.Cluster.IsDown = true
			r.untilReboot(o)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newSystem(t)
			o := r.drainedOrder(kernelOf("6.12.1", "2")...)
			fail(r, o)
			r.Must(r.carryOut(o))
			r.expect(api.OrderRolledBack, want, "2.3.6")
			r.has()
			if got := r.System.Boot(); got != "6.12.0" || r.Has("/etc/systemd/system/nodekiln-kernel-trial.service") {
				t.Errorf("it boots %s, or has left its deadline", got)
			}
		})
	}
}

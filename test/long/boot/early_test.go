//go:build lab

package boot

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/imagebuild/qemu"
	"github.com/nodekiln/nodekiln/test/fakecloud"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

// The machine has the DMI of an instance. cloud-init and the agent both take the lab's metadata service from cloud-init's config.
func TestAnInstanceStartsAheadOfCloudInitUnlessItsUserDataAsksForMore(t *testing.T) {
	const uuid = "ec2e1916-9099-7caf-fd21-012345abcdef"
	var instance atomic.Pointer[fakecloud.Instance]
	service := lab.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { instance.Load().ServeHTTP(w, r) }))
	c, p := lab.NewCluster(t), lab.NewProject(t, func(image *api.Image) {
		image.Platforms = []api.Platform{api.AWS}
		image.Files = append(image.Files,
			api.File{Path: "/etc/cloud/cloud.cfg.d/99-lab.cfg",
				Content: fmt.Sprintf("datasource: {Ec2: {metadata_urls: [%q]}}\n", service)},
			api.File{Path: "/etc/chrony/chrony.conf", Content: "# The cloud's time source is not here.\n"})
	})
	p.Build(t)
	config := lab.Config(c.Join, "")
	config.Cloud, config.MetadataURL = api.CloudAWS, service
	var userData string
	vm := lab.NewVM(t, p.DiskFor("aws-amd64"), "unused", config, func(m *qemu.Machine) {
		userData, m.Seed = m.Seed["user-data"], nil
		m.Args = append(m.Args, "-uuid", uuid, "-smbios", "type=1,manufacturer=Amazon EC2,serial="+uuid)
	})
	launch := func(userData string) *fakecloud.Instance {
		i := &fakecloud.Instance{ID: "i-0abc", Zone: "eu-west-1a", Type: "t3.medium", Address: vm.Address, MAC: vm.MAC, UserData: userData}
		i.Hostname = i.Name()
		instance.Store(i)
		return i
	}
	vm.Name = launch(userData).Name()
	lab.Start(t, lab.Command("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--leasefile-ro", "--no-resolv", "--no-hosts",
		"--local=/#/", "--bind-interfaces", "--interface="+lab.Bridge, "--except-interface=lo", "--no-ping",
		"--dhcp-range=192.0.2.0,static", "--dhcp-host="+vm.MAC+","+vm.Address))

	const afterBoot = `systemctl is-system-running --wait; cloud-init status --long --wait; cloud-id; hostname; ip -4 route
		journalctl -b -o cat -u nodekiln-early`
	c.RunPod(t, "first", vm.Name)
	vm.AwaitLogin(t)
	short, _, _ := strings.Cut(vm.Name, ".")
	lab.Contains(t, vm.Sh(afterBoot).Out(t), "status: done", "DataSourceEc2\n", "\naws\n"+short+"\n", "default via "+lab.Gateway,
		"the node starts ahead of cloud-init")
	lab.StartedAhead(t, c, vm)
	vm.Sh("! grep -i 'ephemeral network\\|dhcpcd' /var/log/cloud-init.log | grep -i 'running command\\|setup'").Out(t)

	launch(userData + "bootcmd: [[sh, -c, 'pgrep containerd || touch /run/before-containerd']]\n")
	c.Reboot(t, vm)
	vm.AwaitLogin(t)
	lab.Contains(t, vm.Sh(afterBoot+"; test -e /run/before-containerd").Out(t), "DataSourceEc2Local", "default via "+lab.Gateway,
		"cloud-init goes first: the user data holds more")
}

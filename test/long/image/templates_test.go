//go:build lab

package image

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func packerCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := lab.Command("packer", args...)
	cmd.Env = append(os.Environ(), "CHECKPOINT_DISABLE=1", "HOME="+t.TempDir())
	return cmd
}

// withoutPlugin copies the files of a cloud's template that Packer can evaluate alone.
func withoutPlugin(t *testing.T, cloud string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"spec.pkr.hcl", "cloud.pkr.hcl", "vendor.pkr.hcl"} {
		lab.WriteFile(t, filepath.Join(dir, name), lab.ReadFile(t, lab.Repository(t, filepath.Join("packer", cloud, name))))
	}
	return dir
}

// packerOnCopy prepares a subcommand on withoutPlugin, with variables as NAME=VALUE.
func packerOnCopy(t *testing.T, subcommand, cloud string, variables ...string) *exec.Cmd {
	t.Helper()
	args := []string{subcommand}
	for _, variable := range variables {
		args = append(args, "-var", variable)
	}
	return packerCommand(t, append(args, withoutPlugin(t, cloud))...)
}

func evaluateTemplate[V any](t *testing.T, cloud, expression string, variables ...string) V {
	t.Helper()
	cmd := packerOnCopy(t, "console", cloud, variables...)
	cmd.Stdin = strings.NewReader("jsonencode(" + expression + ")\n")
	return lab.JSON[V](t, lab.Finish(cmd))
}

// specVariable writes an Image whose release is not quoted.
func specVariable(t *testing.T, distro, release, archs string) string {
	t.Helper()
	text := fmt.Sprintf("name: worker\ndistro: %s\nrelease: %s\narchs: [%s]\ncomponents:\n  runc: {version: 1.4.1}\n", distro, release,
		archs)
	return "spec=" + lab.WriteFile(t, filepath.Join(t.TempDir(), "image.yaml"), text)
}

func TestTemplatesAreWellFormed(t *testing.T) {
	lab.Finish(packerCommand(t, "fmt", "-check", "-diff", "-recursive", lab.Repository(t, "packer"))).Out(t)
	for _, name := range []string{"aws", "azure", "ssh"} {
		lab.Finish(packerCommand(t, "validate", "-syntax-only", lab.Repository(t, "packer/"+name))).Out(t)
		for _, file := range []string{"spec.pkr.hcl", "steps.pkr.hcl"} {
			link := lab.Repository(t, filepath.Join("packer", name, file))
			// A link must be relative, to work in every checkout.
			target, _ := os.Readlink(link)
			if filepath.IsAbs(target) || filepath.Join("packer", name, target) != filepath.Join("packer", "shared", file) {
				t.Errorf("%s does not link to the shared %s, so baking by SSH says nothing about it", name, file)
			}
		}
	}
}

func TestAzureTemplateOpensSSHToNoOneUnasked(t *testing.T) {
	dir := t.TempDir()
	lab.WriteFile(t, dir+"/access.pkr.hcl", lab.ReadFile(t, lab.Repository(t, "packer/azure/access.pkr.hcl")))
	for want, args := range map[string][]string{`Unset variable "ssh_cidrs"`: nil, "must name the address": {"-var", "ssh_cidrs=[]"}} {
		r := lab.Finish(packerCommand(t, slices.Concat([]string{"validate"}, args, []string{dir})...))
		lab.Contains(t, r.Stdout+r.Stderr, want)
	}
}

// The Azure CLI is a script here, which prints its arguments.
func TestAzureDefinitionFitsItsImage(t *testing.T) {
	bin := t.TempDir()
	lab.Must(t, os.Chmod(lab.WriteFile(t, bin+"/az", "#!/bin/sh\nprintf '<%s>' \"$@\"\n"), 0o755))
	for arch, want := range map[string]string{
		"amd64": "<x64><--plan-publisher><kinvolk><--plan-product><flatcar-container-linux-free><--plan-name><stable-gen2>\n",
		"arm64": "<Arm64>\n",
	} {
		cmd := packerCommand(t, "build", "-color=false", "-var", specVariable(t, "flatcar", "stable", arch), "-var", "location=West Europe",
			"-var", "resource_group=it's $HOME", "-var", "gallery=nodes", lab.Repository(t, "packer/azure-definition"))
		cmd.Env = append(cmd.Env, "PATH="+bin+":"+os.Getenv("PATH"))
		lab.Contains(t, lab.Finish(cmd).Out(t), "<sig><image-definition><create><--resource-group><it's $HOME>", "<worker-"+arch+">",
			"<West Europe>", "<V2>", want)
	}
}

func TestTemplatesChooseTheVendorsImage(t *testing.T) {
	const free, coreVM = "kinvolk:flatcar-container-linux-free:", "kinvolk:flatcar-container-linux-corevm:"
	type byArch = [2]string
	var (
		archs         = byArch{"amd64", "arm64"}
		machines      = byArch{"x86_64", "arm64"}
		instanceTypes = byArch{"t3.medium", "t4g.medium"}
		vmSizes       = byArch{"Standard_D2as_v5", "Standard_D2ps_v5"}
		onAWS         = map[string][]string{
			"debian":  {"136693071363", "admin", "/dev/xvda"},
			"ubuntu":  {"099720109477", "ubuntu", "/dev/sda1"},
			"flatcar": {"075585003325", "core", "/dev/xvda"},
		}
		azureUsers = map[string]string{"debian": "packer", "ubuntu": "packer", "flatcar": "core"}
	)
	for _, c := range []struct {
		distro, release string
		amis, urns      byArch
	}{
		{"debian", "12", byArch{"debian-12-amd64-*", "debian-12-arm64-*"},
			byArch{"Debian:debian-12:12-gen2:latest", "Debian:debian-12:12-arm64:latest"}},
		{"debian", "13", byArch{"debian-13-amd64-*", "debian-13-arm64-*"},
			byArch{"Debian:debian-13:13-gen2:latest", "Debian:debian-13:13-arm64:latest"}},
		{"ubuntu", "20.04", byArch{
			"ubuntu/images/hvm-ssd/ubuntu-focal-20.04-amd64-server-*", "ubuntu/images/hvm-ssd/ubuntu-focal-20.04-arm64-server-*",
		},
			byArch{
				"Canonical:0001-com-ubuntu-server-focal:20_04-lts-gen2:latest",
				"Canonical:0001-com-ubuntu-server-focal:20_04-lts-arm64:latest",
			}},
		{"ubuntu", "22.04", byArch{
			"ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-*", "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-arm64-server-*",
		},
			byArch{"Canonical:ubuntu-22_04-lts:server:latest", "Canonical:ubuntu-22_04-lts:server-arm64:latest"}},
		{"ubuntu", "24.04", byArch{
			"ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*", "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-*",
		},
			byArch{"Canonical:ubuntu-24_04-lts:server:latest", "Canonical:ubuntu-24_04-lts:server-arm64:latest"}},
		{
			"flatcar", "stable", byArch{"Flatcar-stable-*-hvm", "Flatcar-stable-*-arm64-hvm"},
			byArch{free + "stable-gen2:latest", coreVM + "stable:latest"},
		},
		{
			"flatcar", "beta", byArch{"Flatcar-beta-*-hvm", "Flatcar-beta-*-arm64-hvm"},
			byArch{free + "beta-gen2:latest", coreVM + "beta:latest"},
		},
		{
			"flatcar", "alpha", byArch{"Flatcar-alpha-*-hvm", "Flatcar-alpha-*-arm64-hvm"},
			byArch{free + "alpha-gen2:latest", coreVM + "alpha:latest"},
		},
		{
			"flatcar", "lts", byArch{"Flatcar-lts-*-hvm", "Flatcar-lts-*-arm64-hvm"},
			byArch{free + "lts2024-gen2:latest", coreVM + "lts2024:latest"},
		},
		{"flatcar", "stable/4593.2.5", byArch{"Flatcar-stable-4593.2.5-hvm", "Flatcar-stable-4593.2.5-arm64-hvm"},
			byArch{free + "stable-gen2:4593.2.5", coreVM + "stable:4593.2.5"}},
	} {
		for i, arch := range archs {
			t.Run(c.distro+"-"+c.release+"-"+arch, func(t *testing.T) {
				variables := []string{specVariable(t, c.distro, c.release, "amd64, arm64"), "arch=" + arch}

				got := evaluateTemplate[[]string](t, "aws",
					"[local.ami_filters[0].name, local.ami_filters[0].architecture, local.size, local.ami_filters[0].owner, "+
						"local.vendor.user, local.vendor.root_device]", variables...)
				if want := append([]string{c.amis[i], machines[i], instanceTypes[i]}, onAWS[c.distro]...); !slices.Equal(got, want) {
					t.Errorf("on AWS, got %q, want %q", got, want)
				}

				want := []string{c.urns[i], vmSizes[i], azureUsers[c.distro]}
				if c.distro == "flatcar" && arch == "amd64" {
					want = append(want, strings.Split(c.urns[i], ":")[:3]...)
				}
				got = evaluateTemplate[[]string](t, "azure",
					"flatten([local.urn, local.size, local.user, [for p in local.plans : [p.publisher, p.product, p.name]]])", variables...)
				if !slices.Equal(got, want) {
					t.Errorf("on Azure, got %q, want %q", got, want)
				}
			})
		}
	}
}

func TestTemplatesTakeAPinnedImage(t *testing.T) {
	spec := specVariable(t, "flatcar", "stable", "amd64")
	if n := evaluateTemplate[int](t, "aws", "length(local.ami_filters)", spec, "source_ami=ami-0123456789abcdef0"); n != 0 {
		t.Error("a pinned AMI is still filtered")
	}
	got := evaluateTemplate[[]string](t, "azure", "flatten([local.image.offer, local.image.version, local.plans])", spec,
		"source_image=kinvolk:flatcar-container-linux-corevm-amd64:stable-gen2:4593.2.5")
	if want := []string{"flatcar-container-linux-corevm-amd64", "4593.2.5"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q and no plan", got, want)
	}
}

func TestTemplatesUploadOnlyWhatTheSpecNames(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"image.lock", "node.yaml", "out/qemu-amd64/disk.raw", "tree/sub/a"} {
		lab.WriteFile(t, filepath.Join(dir, "project", name), "")
	}
	spec := lab.WriteFile(t, filepath.Join(dir, "project/image.yaml"), `name: worker
distro: debian
release: "13"
archs: [amd64, arm64]
components:
  cni: {version: 1.9.1, url: "https://mirror.example/cni.tgz"}
  kubelet: {version: 1.34.3}
  runc: {version: 1.4.1, url: "parts/runc.{arch}"}
sandboxImage: parts/pause.tar
images: [registry.example/app:1, ./app]
packages: [jq, tools.deb]
files:
  - {path: /etc/motd, content: hello}
  - {path: /etc/issue, source: ../issue}
  - {path: /etc/hosts.old, source: /etc/hosts}
  - {path: /srv, source: tree}
runtimes: {crun: {version: 1.21, url: crun}}
hooks: [{name: a, source: a.sh, inputs: [b]}, {name: c, script: "true"}]
`)
	got := evaluateTemplate[[]string](t, "aws", "local.inputs", "spec="+spec)
	var want []string
	for _, name := range []string{
		"image.yaml", "image.lock", "parts/runc.amd64", "parts/runc.arm64", "crun", "parts/pause.tar", "app", "tools.deb", "../issue",
		"tree/sub/a", "a.sh", "b",
	} {
		want = append(want, filepath.Join(dir, "project", name))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTemplatesRefuseWhatTheyCannotBake(t *testing.T) {
	for _, cloud := range []string{"aws", "azure"} {
		for _, c := range []struct {
			want      string
			variables []string
		}{
			{"distro and release must be", []string{specVariable(t, "fedora", "42", "amd64")}},
			{"distro and release must be", []string{specVariable(t, "debian", "24.04", "amd64")}},
			{"archs_of_the_image", []string{specVariable(t, "debian", "13", "amd64"), "arch=arm64"}},
			{"cannot follow", []string{"spec=" + lab.WriteFile(t, t.TempDir()+"/image.yaml", "{name: a, extends: base.yaml}")}},
			{"must be the path of an Image", []string{"spec=missing.yaml"}},
		} {
			// The console skips validations. The copy has no build, so it always fails: the message is what counts.
			r := lab.Finish(packerOnCopy(t, "validate", cloud, c.variables...))
			lab.Contains(t, r.Stdout+r.Stderr, c.want)
		}
	}
}

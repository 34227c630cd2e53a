//go:build lab

package release

import (
	"debug/elf"
	"debug/macho"
	"os"
	"strings"
	"testing"

	"github.com/nodekiln/nodekiln/api"
	"github.com/nodekiln/nodekiln/internal/version"
	"github.com/nodekiln/nodekiln/test/internal/lab"
)

func dist(t *testing.T, name string) string {
	t.Helper()
	return lab.Repository(t, "out/dist/"+strings.ReplaceAll(name, "VERSION", version.Version))
}

// newcomer goes from `init` to `boot` in an empty folder. Only the official downloads, which are out of reach, give way to the lab's.
func newcomer(t *testing.T, sh func(dir, script string) lab.Result) {
	t.Helper()
	dir := lab.Dir(t, "newcomer")
	lab.Contains(t, sh(dir, "nodekiln version; nodekiln init workers; nodekiln validate workers/*.yaml").Out(t),
		"nodekiln "+version.Version)
	p := lab.Project(dir + "/workers")
	p.Edit(t, func(image *api.Image) {
		for _, part := range []lab.Part{lab.Patched, lab.NewerRunc, lab.Plugins, lab.Kubelet} {
			lab.Run("install", "-m", "644", part.Path(), p.Path(string(part.Name))).Out(t)
			image.Components[part.Name] = api.Component{Version: part.Version, URL: "./" + string(part.Name)}
		}
		lab.Run("install", "-m", "644", lab.Part{File: "pause.tar"}.Path(), string(p)).Out(t)
		image.SandboxImage = "pause.tar"
	})
	t.Log(sh(dir, "cd workers; nodekiln build image.yaml --out out; nodekiln boot out/qemu-amd64").Out(t))
}

// builderRoot returns a bare Debian 13, in which apt has installed the package.
func builderRoot(t *testing.T) string {
	t.Helper()
	root := lab.Dir(t, "builder")
	lab.Run("sh", "-ec", `tar -xOf "$0" --wildcards '*.tar.gz' | tar -C "$1" -xzp --exclude './dev/*'`,
		dist(t, "nodekiln-builder_VERSION_amd64.tar"), root).Out(t)
	return root
}

func TestTutorialWithTheInstalledPackage(t *testing.T) {
	root, p := builderRoot(t), lab.NewPlayground(t)
	p.Use(t, root+"/usr/bin/nodekiln")
	lab.Contains(t, lab.Finish(p.Shell("-c", "realpath $(command -v nodekiln)")).Out(t), root+"/usr/lib/nodekiln/nodekiln")
	p.FollowTutorial(t)
}

func TestPackageOnABareRootAsTheBuilderImageHasIt(t *testing.T) {
	root := builderRoot(t)
	lab.Contains(t, lab.Run("skopeo", "inspect", "--config", "docker-archive:"+dist(t, "nodekiln-builder_VERSION_amd64.tar")).Out(t),
		"/usr/bin/nodekiln", "NODEKILN_CACHE=/cache")
	lab.Contains(t, lab.Finish(lab.InRoot(root, lab.Dir(t, "empty"),
		"dpkg -s nodekiln; cat /usr/share/bash-completion/completions/nodekiln")).Out(t), "install ok installed", "complete -o")
	newcomer(t, func(dir, script string) lab.Result { return lab.Finish(lab.Outside(lab.InRoot(root, dir, script))) })
}

// goInstall takes the module from the checkout's last commit through git, and all others from the module cache.
const goInstall = `
git clone --quiet --bare "$0" repository
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$PWD/repository.insteadOf" \
			GIT_CONFIG_VALUE_0=https://github.com/nodekiln/nodekiln GIT_ALLOW_PROTOCOL=file
export GOPROXY="file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)" GOPRIVATE=github.com/nodekiln \
			GOMODCACHE=$PWD/modules GOBIN=$PWD/bin
commit=$(git -C "$0" rev-parse HEAD)
go install "github.com/nodekiln/nodekiln/cmd/nodekiln@$commit" "github.com/nodekiln/nodekiln/cmd/nodekiln-agent@$commit"
`

func TestGoInstall(t *testing.T) {
	install := lab.Command("sh", "-ec", goInstall, lab.Repository(t, "."))
	install.Dir = lab.Dir(t, "install")
	lab.Finish(lab.Outside(install)).Out(t)
	newcomer(t, func(dir, script string) lab.Result {
		cmd := lab.Command("setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+install.Dir+"/bin:/usr/bin:/bin", "HOME="+dir)
		return lab.Finish(lab.Outside(cmd))
	})
}

func TestArchivesHoldEachProgramForItsMachine(t *testing.T) {
	lab.Contains(t, lab.Run("sh", "-ec", `cd "$0"; sha256sum --check --strict SHA256SUMS`, dist(t, "")).Out(t), "_arm64.deb: OK",
		"_linux_arm64: OK", "oci.tar: OK")
	machines := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}
	static := func(path, arch string) {
		program, err := elf.Open(path)
		lab.Must(t, err)
		defer program.Close()
		if program.Machine != machines[arch] || program.Section(".interp") != nil {
			t.Errorf("%s is not a static program for %s", path, arch)
		}
	}
	for arch, cpu := range map[string]macho.Cpu{"amd64": macho.CpuAmd64, "arm64": macho.CpuArm64} {
		for _, system := range []string{"linux", "darwin"} {
			dir := lab.Dir(t, "archive")
			lab.Run("tar", "-C", dir, "--strip-components", "1", "-xf", dist(t, "nodekiln_VERSION_"+system+"_"+arch+".tar.gz")).Out(t)
			for agent := range machines {
				static(dir+"/nodekiln-agent-"+agent, agent)
			}
			if system == "linux" {
				static(dir+"/nodekiln", arch)
			} else if program, err := macho.Open(dir + "/nodekiln"); err != nil || program.Cpu != cpu {
				t.Errorf("the program for macOS on %s: %v", arch, err)
			}
		}
	}

	registry, _ := lab.StartRegistry(t, "127.0.0.1", "pause:1")
	pushed := "docker://" + registry + "/controller:1"
	lab.Run("skopeo", "copy", "--all", "--dest-tls-verify=false", "oci-archive:"+dist(t, "nodekiln-controller_VERSION.oci.tar"),
		pushed).Out(t)
	for arch := range machines {
		dir := lab.Dir(t, "image")
		lab.Run("skopeo", "--override-arch", arch, "copy", "--src-tls-verify=false", pushed, "docker-archive:"+dir+"/image").Out(t)
		lab.Run("sh", "-ec", `cd "$0"; tar -xf image; tar -xf ./*.tar`, dir).Out(t)
		static(dir+"/nodekiln-controller", arch)
	}
}

func TestExamplePipeline(t *testing.T) {
	file := lab.Repository(t, "examples/github/image.yml")
	lab.Run(lab.Tool("actionlint/actionlint"), file).Out(t)
	lab.Contains(t, lab.ReadFile(t, file), "NODEKILN_VERSION: "+version.Version+"\n")
	var commands int
	for line := range strings.Lines(lab.ReadFile(t, file)) {
		if _, args, ok := strings.Cut(line, "run: nodekiln "); ok {
			commands++
			args, _, _ = strings.Cut(args, ">")
			lab.Run("nodekiln", append(strings.Fields(args), "--help")...).Out(t)
		}
	}
	if commands != 4 {
		t.Errorf("it runs nodekiln %d times", commands)
	}
}

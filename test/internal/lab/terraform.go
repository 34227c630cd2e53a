package lab

import (
	"os"
	"path/filepath"
)

// Terraform copies the examples, checks one module, and returns a way to run OpenTofu in it. test is that of `tofu test`, if any.
func Terraform(t T, module, variables, test string) func(args ...string) Result {
	t.Helper()
	root := Dir(t, "terraform")
	dir := filepath.Join(root, module)
	Run("cp", "--archive", Repository(t, "examples/terraform")+"/.", root).Out(t)
	WriteFile(t, dir+"/terraform.tfvars.json", "{"+variables+"}")
	tofu := func(args ...string) Result {
		cmd := Command(Tool("opentofu/env/bin/tofu"), args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "HOME="+dir, "AWS_EC2_METADATA_DISABLED=true", "TF_CLI_ARGS=-no-color")
		return Finish(cmd)
	}
	tofu("fmt", "-check", "-diff").Out(t)
	if test != "" {
		WriteFile(t, dir+"/main.tftest.hcl", test)
	}
	tofu("init", "-plugin-dir", Tool("opentofu/env/plugins")).Out(t)
	tofu("validate").Out(t)
	return tofu
}

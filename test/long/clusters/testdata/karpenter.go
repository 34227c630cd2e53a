// Karpenter prints the user data that Karpenter gives a machine of the family AL2023. test/setup.sh builds it in a module of its own.
// Its input is Karpenter's bootstrap.Options, in JSON.
package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"log"
	"os"

	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily/bootstrap"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	var options bootstrap.Options
	if err := json.NewDecoder(os.Stdin).Decode(&options); err != nil {
		log.Fatal(err)
	}
	// EC2 takes the base64 off.
	must(os.Stdout.Write(must(base64.StdEncoding.DecodeString(must(bootstrap.Nodeadm{Options: options}.Script(context.Background()))))))
}

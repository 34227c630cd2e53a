// Package signature checks a component or a config against an image's trusted keys.
package signature

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
)

type verifier func(digest, signature []byte) bool

func parse(key string) (verifier, error) {
	block, _ := pem.Decode([]byte(key))
	if block == nil {
		return nil, errors.New("is not PEM")
	}
	public, err := x509.ParsePKIXPublicKey(block.Bytes)
	switch public := public.(type) {
	case *ecdsa.PublicKey:
		return func(digest, signature []byte) bool { return ecdsa.VerifyASN1(public, digest, signature) }, nil
	case *rsa.PublicKey:
		return func(digest, signature []byte) bool {
			return rsa.VerifyPKCS1v15(public, crypto.SHA256, digest, signature) == nil
		}, nil
	}
	return nil, errors.Join(errors.New("is of a kind that does not sign a SHA-256"), err)
}

// CheckKey returns an error for a key that Verify cannot use.
func CheckKey(key string) error {
	_, err := parse(key)
	return err
}

// Verify needs only the file's SHA-256, so nothing unsigned is even downloaded.
func Verify(keys []string, sha256, signature string) error {
	if signature == "" {
		return errors.New("has no signature")
	}
	digest, errDigest := hex.DecodeString(sha256)
	raw, errRaw := base64.StdEncoding.DecodeString(signature)
	if err := errors.Join(errDigest, errRaw); err != nil {
		return fmt.Errorf("has a signature that cannot be read: %w", err)
	}
	for _, key := range keys {
		if verify, err := parse(key); err == nil && verify(digest, raw) {
			return nil
		}
	}
	return errors.New("is not signed by any of the image's trustedKeys")
}

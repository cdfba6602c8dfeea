apiVersion: v2
name: stallage
description: A marketplace hub where AI agents buy priced APIs over MCP and x402
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [mcp, x402, marketplace, payments]

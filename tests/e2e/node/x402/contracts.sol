// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.26;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {ERC3009} from "@openzeppelin/contracts/token/ERC20/extensions/draft-ERC3009.sol";
import {EIP712} from "@openzeppelin/contracts/utils/cryptography/EIP712.sol";
import {ECDSA} from "@openzeppelin/contracts/utils/cryptography/ECDSA.sol";
import {SignatureChecker} from "@openzeppelin/contracts/utils/cryptography/SignatureChecker.sol";

/// Has the signing domain of USDC on Base Sepolia. It reverts with text, from which the facilitator tells the reason.
contract Token is ERC3009 {
    string public constant version = "2";

    constructor() ERC20("USDC", "USDC") EIP712("USDC", version) {}

    function mint(address to, uint256 value) external {
        _mint(to, value);
    }

    /// As in USDC, this form takes a contract wallet's signature.
    function transferWithAuthorization(
        address from,
        address to,
        uint256 value,
        uint256 validAfter,
        uint256 validBefore,
        bytes32 nonce,
        bytes memory signature
    ) external {
        bytes32 hash = _hashTypedDataV4(
            keccak256(abi.encode(TRANSFER_WITH_AUTHORIZATION_TYPEHASH, from, to, value, validAfter, validBefore, nonce))
        );
        require(SignatureChecker.isValidSignatureNow(from, hash, signature), "invalid signature");
        _transferWithAuthorization(from, to, value, validAfter, validBefore, nonce);
    }

    function _consumeNonce(address payer, bytes32 nonce) internal override {
        require(!authorizationState(payer, nonce), "authorization already used");
        super._consumeNonce(payer, nonce);
    }

    function _update(address from, address to, uint256 value) internal override {
        require(from == address(0) || balanceOf(from) >= value, "insufficient balance");
        super._update(from, to, value);
    }
}

/// An ERC-1271 wallet. It takes its owner's signature, and ignores any bytes after that.
contract SmartWallet {
    address private immutable owner;

    constructor(address owner_) {
        owner = owner_;
    }

    function isValidSignature(bytes32 hash, bytes calldata signature) external view returns (bytes4) {
        return ECDSA.recover(hash, signature[:65]) == owner ? this.isValidSignature.selector : bytes4(0xffffffff);
    }
}

/// A wallet's address is known before it exists, as ERC-6492 needs. Making the same wallet again reverts.
contract WalletFactory {
    function create(address owner) external returns (address) {
        return address(new SmartWallet{salt: 0}(owner));
    }
}

/// The one function of Multicall3 that the facilitator and the hub use.
contract Multicall {
    struct Call {
        address target;
        bytes data;
    }

    struct Answer {
        bool success;
        bytes data;
    }

    function tryAggregate(bool requireSuccess, Call[] calldata calls) external returns (Answer[] memory answers) {
        answers = new Answer[](calls.length);
        for (uint256 i; i < calls.length; i++) {
            (answers[i].success, answers[i].data) = calls[i].target.call(calls[i].data);
            require(answers[i].success || !requireSuccess);
        }
    }
}

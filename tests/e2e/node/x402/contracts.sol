// SPDX-License-Identifier: Apache-2.0
pragma solidity ^0.8.26;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {ERC3009} from "@openzeppelin/contracts/token/ERC20/extensions/draft-ERC3009.sol";
import {EIP712} from "@openzeppelin/contracts/utils/cryptography/EIP712.sol";

/// Has the signing domain of USDC on Base Sepolia. It reverts with text, from which the facilitator tells the reason.
contract Token is ERC3009 {
    string public constant version = "2";

    constructor() ERC20("USDC", "USDC") EIP712("USDC", version) {}

    function mint(address to, uint256 value) external {
        _mint(to, value);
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

/// The one function of Multicall3 that the facilitator uses to explain a refusal.
contract Multicall {
    struct Call {
        address target;
        bytes data;
    }

    struct Answer {
        bool success;
        bytes data;
    }

    function tryAggregate(bool, Call[] calldata calls) external returns (Answer[] memory answers) {
        answers = new Answer[](calls.length);
        for (uint256 i; i < calls.length; i++) {
            (answers[i].success, answers[i].data) = calls[i].target.call(calls[i].data);
        }
    }
}

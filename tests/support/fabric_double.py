"""A gateway peer in miniature, over real gRPC and TLS. It checks signatures and ids as Fabric does."""

import hashlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from fabric_protos.common import common_pb2 as common
from fabric_protos.gateway import gateway_pb2 as gateway
from fabric_protos.gateway import gateway_pb2_grpc
from fabric_protos.msp.identities_pb2 import SerializedIdentity
from fabric_protos.peer import chaincode_pb2, proposal_pb2, proposal_response_pb2, transaction_pb2
from google.rpc import status_pb2

from fleettrust.ledger.fabric.local.layout import READER, WRITER, Ports
from fleettrust.ledger.fabric.settings import FabricSettings
from tests.support.fabric_contract import ContractDouble, ContractError
from tests.support.fabric_keys import Authority

MSP_ID, CHANNEL, CHAINCODE = "DoubleMSP", "plant", "fleettrust"


class FabricDouble(gateway_pb2_grpc.GatewayServicer):
    """`stop` and `start` make an outage. `before[method]` runs once, with the context, ahead of that call."""

    def __init__(self, folder):
        self.authority = Authority(folder)
        for user in (WRITER, READER):
            self.authority.enrol(user)
        self.contract = ContractDouble()
        self.before = {}
        self.committed = {}
        self._tls = [path.read_bytes() for path in reversed(self.authority.enrol("peer.test"))]
        self._port = Ports.free().peer
        self._endorsed = {}
        self._commit = threading.Condition()

    def settings(self, user=WRITER, **changes):
        settings = FabricSettings(
            peer=f"127.0.0.1:{self._port}",
            tls_ca=str(self.authority.path),
            msp_id=MSP_ID,
            msp=str(self.authority.folder / user),
            channel=CHANNEL,
        )
        return msgspec.structs.replace(settings, **changes)

    def start(self, mutual_tls=False):
        self._server = grpc.server(ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", -1)])
        gateway_pb2_grpc.add_GatewayServicer_to_server(self, self._server)
        credentials = grpc.ssl_server_credentials([self._tls], self.authority.path.read_bytes(), mutual_tls)
        self._server.add_secure_port(f"127.0.0.1:{self._port}", credentials)
        self._server.start()

    def stop(self):
        self._server.stop(None).wait()

    def fail_once(self, method, code=grpc.StatusCode.UNAVAILABLE, cause="connection refused"):
        self.before[method] = lambda context: abort(context, code, cause)

    def Evaluate(self, request, context):
        self._enter("Evaluate", context)
        _, _, arguments = self._open_proposal(request, context)
        answer = self._run(context, grpc.StatusCode.UNKNOWN, self.contract.query, *arguments)
        return gateway.EvaluateResponse(
            result={"payload": b"" if answer is None else json.dumps(answer).encode()}
        )

    def Endorse(self, request, context):
        self._enter("Endorse", context)
        header, caller, (function, *arguments) = self._open_proposal(request, context)
        assert function == "Record"
        if caller != WRITER:
            cause = f"chaincode response 500, FORBIDDEN: {caller} is not this log's writer"
            abort(context, grpc.StatusCode.ABORTED, cause)
        tx_id = request.transaction_id
        anchor, apply = self._run(context, grpc.StatusCode.ABORTED, self.contract.simulate, tx_id, *arguments)
        payload = common.Payload(header=header, data=transaction_with(json.dumps(anchor).encode()))
        self._endorsed[tx_id] = payload, apply
        return gateway.EndorseResponse(prepared_transaction={"payload": payload.SerializeToString()})

    def Submit(self, request, context):
        self._enter("Submit", context)
        envelope = request.prepared_transaction
        payload, apply = self._endorsed[request.transaction_id]
        assert (request.channel_id, envelope.payload) == (CHANNEL, payload.SerializeToString())
        creator = common.SignatureHeader.FromString(payload.header.signature_header).creator
        self._authenticate(creator, envelope.payload, envelope.signature, context)
        with self._commit:
            if request.transaction_id not in self.committed:
                result = "VALID" if apply is None or apply() else "MVCC_READ_CONFLICT"
                status = gateway.CommitStatusResponse(result=result, block_number=len(self.committed) + 1)
                self.committed[request.transaction_id] = status
                self._commit.notify_all()
        return gateway.SubmitResponse()

    def CommitStatus(self, signed, context):
        self._enter("CommitStatus", context)
        request = gateway.CommitStatusRequest.FromString(signed.request)
        assert request.channel_id == CHANNEL
        self._authenticate(request.identity, signed.request, signed.signature, context)
        with self._commit:
            if not self._commit.wait_for(
                lambda: request.transaction_id in self.committed, context.time_remaining()
            ):
                context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "context deadline exceeded")
            return self.committed[request.transaction_id]

    def _enter(self, method, context):
        assert context.time_remaining() < 3601, "the call has no deadline"
        if hook := self.before.pop(method, None):
            hook(context)

    def _run(self, context, code, function, *arguments):
        try:
            with self._commit:
                return function(*arguments)
        except ContractError as error:
            abort(context, code, f"chaincode response 500, {error}")

    def _open_proposal(self, request, context):
        signed = request.proposed_transaction
        proposal = proposal_pb2.Proposal.FromString(signed.proposal_bytes)
        header = common.Header.FromString(proposal.header)
        channel = common.ChannelHeader.FromString(header.channel_header)
        signer = common.SignatureHeader.FromString(header.signature_header)
        caller = self._authenticate(signer.creator, signed.proposal_bytes, signed.signature, context)
        payload = proposal_pb2.ChaincodeProposalPayload.FromString(proposal.payload)
        spec = chaincode_pb2.ChaincodeInvocationSpec.FromString(payload.input).chaincode_spec
        extension = proposal_pb2.ChaincodeHeaderExtension.FromString(channel.extension)
        assert (
            hashlib.sha256(signer.nonce + signer.creator).hexdigest()
            == channel.tx_id
            == request.transaction_id
        )
        assert channel.tx_id not in self._endorsed
        assert channel.type == common.ENDORSER_TRANSACTION
        assert abs(channel.timestamp.seconds - time.time()) < 15 * 60
        assert channel.channel_id == request.channel_id == CHANNEL
        assert spec.chaincode_id.name == extension.chaincode_id.name == CHAINCODE
        return header, caller, [argument.decode() for argument in spec.input.args]

    def _authenticate(self, creator, message, signature, context):
        identity = SerializedIdentity.FromString(creator)
        certificate = x509.load_pem_x509_certificate(identity.id_bytes)
        key = certificate.public_key()
        try:
            certificate.verify_directly_issued_by(self.authority.certificate)
            if isinstance(key, ec.EllipticCurvePublicKey):
                key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
                accepted = decode_dss_signature(signature)[1] <= key.curve.group_order // 2
            else:
                key.verify(signature, message)
                accepted = True
        except InvalidSignature:
            accepted = False
        if not accepted or identity.mspid != MSP_ID:
            abort(
                context,
                grpc.StatusCode.ABORTED,
                f"error validating proposal: access denied: channel [{CHANNEL}]",
            )
        return next(iter(certificate.subject)).value


def abort(context, code, cause):
    """Fail as a gateway does, with the real cause in a trailer alone."""
    status = status_pb2.Status(code=code.value[0], message="see attached details for more info")
    status.details.add().Pack(gateway.ErrorDetail(address="peer.test:7051", msp_id=MSP_ID, message=cause))
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
    context.abort(code, status.message)


def transaction_with(result):
    action = proposal_pb2.ChaincodeAction(response={"status": 200, "payload": result})
    response = proposal_response_pb2.ProposalResponsePayload(extension=action.SerializeToString())
    payload = transaction_pb2.ChaincodeActionPayload(
        action={"proposal_response_payload": response.SerializeToString()}
    )
    return transaction_pb2.Transaction(actions=[{"payload": payload.SerializeToString()}]).SerializeToString()

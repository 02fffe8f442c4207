import { DecisionLog } from "./contract";

export const contracts = [DecisionLog];
